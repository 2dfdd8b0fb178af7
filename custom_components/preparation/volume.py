"""An image with its place in the world, and its resampling onto other grids."""

from collections.abc import Sequence
from typing import NamedTuple

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom_components.cases import Source
from custom_components.cases.nifti import affine_mm, read_voxels
from custom_components.imaging.boxes import bounding_box

#: NIfTI's world axes point right, forwards and up. Those of DICOM and ITK point left, backwards and up.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


class Grid(NamedTuple):
    """``affine`` leads from indices to millimetres in NIfTI's world axes."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, extent: np.ndarray, spacing: np.ndarray | float, axes: np.ndarray) -> "Grid":
        """A grid of about ``extent`` mm along the columns of ``axes``."""
        shape = np.maximum(np.rint(extent / spacing), 1).astype(int)
        steps = axes * spacing
        return cls(tuple(shape.tolist()), nib.affines.from_matvec(steps, centre - steps @ (shape - 1) / 2))

    @property
    def spacing(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    def with_spacing(self, mm: float) -> "Grid":
        """Cubic voxels over the same space, along the nearest perpendicular axes."""
        centre = nib.affines.apply_affine(self.affine, (np.array(self.shape) - 1) / 2)
        left, _, right = np.linalg.svd(self.affine[:3, :3] / self.spacing)
        return Grid.around(centre, self.spacing * self.shape, mm, left @ right)

    def part(self, box: Sequence[slice]) -> "Grid":
        start = nib.affines.from_matvec(np.eye(3), [side.start for side in box])
        return Grid(tuple(int(side.stop - side.start) for side in box), self.affine @ start)


class Volume(NamedTuple):
    """``voxels`` (X, Y, Z), and the ``affine`` of their grid."""

    voxels: np.ndarray
    affine: np.ndarray

    @classmethod
    def read(cls, source: Source) -> "Volume":
        image, voxels = read_voxels(source.path)
        return cls(voxels[..., source.volume or 0], affine_mm(image))

    @property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape, self.affine)

    def moved(self, motion: np.ndarray) -> "Volume":
        """The same voxels after a ``motion`` of the world."""
        return Volume(self.voxels, motion @ self.affine)

    def cropped(self, mask: np.ndarray) -> "Volume":
        box = bounding_box(mask)
        return Volume(self.voxels[box], self.grid.part(box).affine)

    def points(self) -> np.ndarray:
        """The places (N, 3) of the voxels that are not zero."""
        return nib.affines.apply_affine(self.affine, np.argwhere(self.voxels))

    def linear(self, grid: Grid) -> "Volume":
        """Interpolated, as float32, and averaged over the new voxels where those are larger. Zero outside."""
        voxels = self.voxels.astype(np.float32, copy=False)
        widths = np.linalg.norm((np.linalg.inv(self.affine) @ grid.affine)[:3, :3], axis=1)
        for axis, width in enumerate(widths):
            if width > 1.3:
                reach = np.abs(np.arange(-int(width / 2 + 0.5), int(width / 2 + 0.5) + 1))
                window = (width / 2 + 0.5 - reach).clip(0, 1)
                voxels = ndimage.correlate1d(voxels, window / window.sum(), axis, np.empty_like(voxels), "nearest")
        return Volume(voxels, self.affine)._sampled(grid, sitk.sitkLinear)

    def nearest(self, grid: Grid) -> "Volume":
        """For masks and labels. Zero outside."""
        return Volume(self.voxels.astype(np.uint8, copy=False), self.affine)._sampled(grid, sitk.sitkNearestNeighbor)

    def as_itk(self) -> sitk.Image:
        image, affine = sitk.GetImageFromArray(self.voxels.T), RAS_TO_LPS @ self.affine
        image.SetSpacing(self.grid.spacing.tolist())
        image.SetDirection((affine[:3, :3] / self.grid.spacing).ravel().tolist())
        image.SetOrigin(affine[:3, 3].tolist())
        return image

    def _sampled(self, grid: Grid, interpolator: int) -> "Volume":
        """From indices to indices, since ITK's images cannot be sheared."""
        transform = as_itk_transform(np.linalg.inv(self.affine) @ grid.affine)
        image = sitk.Resample(sitk.GetImageFromArray(self.voxels.T), grid.shape, transform, interpolator)
        return Volume(sitk.GetArrayFromImage(image).T, grid.affine)


def as_itk_transform(matrix: np.ndarray) -> sitk.AffineTransform:
    return sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())


def rigid(degrees: Sequence[float] | np.ndarray, mm: Sequence[float] | np.ndarray = (0, 0, 0)) -> np.ndarray:
    """The 4 × 4 matrix that turns about the origin by a rotation vector, and then shifts.

    >>> (rigid((0, 0, 90), (0, 0, 5)) @ [1, 0, 0, 1]).round().tolist()
    [0.0, 1.0, 5.0, 1.0]
    """
    return nib.affines.from_matvec(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), mm)
