"""How a file's grid relates to the standard one: axes towards right, anterior and superior, cropped to the brain."""

import itertools
from dataclasses import dataclass

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.spatialimages import HeaderDataError
from scipy import ndimage

from custom_components.cases.nifti import affine_mm
from custom_components.imaging.boxes import Box

#: Programs that save a file again round its position by up to so many voxels.
ROUNDING_VOXELS = 0.25
_RAS = orientations.axcodes2ornt("RAS")


@dataclass(frozen=True)
class Geometry:
    """A file's grid. Going to the standard axes only flips and permutes, so it loses nothing.

    Attributes:
        header: the file's header.
        orientation: for each axis of the file, the standard axis and direction nearest to it.
        shape: the whole grid's shape, in standard axes.
        affine: from indices in standard axes to world millimetres.
    """

    header: nib.Nifti1Header
    orientation: np.ndarray
    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def of(cls, image: nib.Nifti1Image) -> "Geometry":
        affine, shape = affine_mm(image), image.shape[:3]
        orientation = orientations.io_orientation(affine)
        standard_shape = tuple(shape[axis] for axis in np.argsort(orientation[:, 0]))
        return cls(image.header, orientation, standard_shape, affine @ orientations.inv_ornt_aff(orientation, shape))

    @property
    def spacing(self) -> tuple[float, ...]:
        """Voxel sizes in mm, in standard axes, without the header's float32 rounding."""
        return tuple(round(float(size), 5) for size in nib.affines.voxel_sizes(self.affine))

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    @property
    def file_affine(self) -> np.ndarray:
        """From the file's own indices to world millimetres."""
        return self.affine @ np.linalg.inv(
            orientations.inv_ornt_aff(self.orientation, self.header.get_data_shape()[:3])
        )

    @property
    def axial_axis(self) -> int:
        """The file's axis that runs nearest to head-to-foot."""
        return int(np.argmax(self.orientation[:, 0]))

    def axial_index(self, index: int) -> int:
        """An axial slice's index in the file, from that in standard axes, or the other way round."""
        return index if self.orientation[self.axial_axis, 1] > 0 else self.shape[2] - 1 - index

    def to_standard(self, voxels: np.ndarray) -> np.ndarray:
        return orientations.apply_orientation(voxels, self.orientation)

    def to_file(self, voxels: np.ndarray) -> np.ndarray:
        return orientations.apply_orientation(voxels, orientations.ornt_transform(_RAS, self.orientation))

    def uncrop(self, voxels: np.ndarray, box: Box) -> np.ndarray:
        """The ``voxels`` of a ``box``, placed in the whole grid (standard axes)."""
        whole = np.zeros(self.shape, dtype=voxels.dtype, order="F")
        whole[box] = voxels
        return whole

    def by_qform(self) -> "Geometry | None":
        """The grid that ITK's programs may see in the same file, if its qform and sform disagree."""
        if not self.header["qform_code"] or not self.header["sform_code"]:
            return None
        try:
            header, qform = self.header, self.header.get_qform()
            if np.allclose(qform, header.get_sform(), rtol=1e-5):
                return None
            other = Geometry.of(nib.Nifti1Image(np.broadcast_to(np.uint8(0), header.get_data_shape()), qform, header))
        except (ValueError, HeaderDataError):  # no program can use such a qform
            return None
        is_same = np.array_equal(self.orientation, other.orientation) and self.matches(other, ROUNDING_VOXELS)
        return None if is_same else other

    def matches(self, other: "Geometry", voxels: float = 0.02) -> bool:
        """Whether the two are one grid, up to axis order, and to within so many ``voxels``."""
        relative = np.linalg.inv(other.affine) @ self.affine
        drift = np.abs(relative - np.eye(4)) @ [*self.shape, 1]
        return self.shape == other.shape and drift.max() < voxels

    def meets(self, other: "Geometry") -> bool:
        """Whether the other grid's corners enclose any of this one."""
        corners = list(itertools.product(*[(-0.5, size - 0.5) for size in other.shape]))
        indices = nib.affines.apply_affine(np.linalg.inv(self.affine) @ other.affine, corners)
        return bool((indices.max(axis=0) > 0).all() and (indices.min(axis=0) < self.shape).all())

    def resample(self, voxels: np.ndarray, source: "Geometry", order: int) -> np.ndarray:
        """``voxels`` in ``source``'s standard axes, interpolated onto this grid; zero outside."""
        relative = np.linalg.inv(source.affine) @ self.affine
        return ndimage.affine_transform(voxels, relative, output_shape=self.shape, order=order, mode="grid-constant")
