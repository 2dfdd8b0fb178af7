"""An image with its place in the world, and its resampling onto other grids."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import nibabel as nib
import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from custom_components.cases import Source
from custom_components.cases.nifti import affine_mm, read_voxels
from custom_components.imaging.boxes import Box, bounding_box
from custom_components.imaging.resampling import axis_weights, resample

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

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray, side: int) -> "Grid":
        """``side`` voxels along each of the world's axes."""
        return cls.around((low + high) / 2, high - low, (high - low) / side, np.eye(3))

    @property
    def spacing(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    def corners(self) -> np.ndarray:
        return nib.affines.apply_affine(self.affine, [*itertools.product(*[(-0.5, size - 0.5) for size in self.shape])])

    def box_around(self, points: np.ndarray) -> Box:
        indices = nib.affines.apply_affine(np.linalg.inv(self.affine), points)
        starts, stops = np.floor(indices.min(axis=0)).clip(0), np.ceil(indices.max(axis=0) + 1).clip(0, self.shape)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))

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

    def cropped(self, mask: np.ndarray, margin_mm: float = 0) -> "Volume":
        margins = np.ceil(margin_mm / self.grid.spacing).astype(int)
        sides = zip(bounding_box(mask), margins, mask.shape, strict=True)
        box = tuple(slice(max(side.start - more, 0), min(side.stop + more, size)) for side, more, size in sides)
        return Volume(self.voxels[box], self.grid.part(box).affine)

    def points(self) -> np.ndarray:
        """The places (N, 3) of the voxels that are not zero."""
        return nib.affines.apply_affine(self.affine, np.argwhere(self.voxels))

    def coarse(self, mm: float) -> "Volume":
        """Averaged along its own axes to voxels of about ``mm``. Thicker slices stay."""
        old = np.array(self.voxels.shape)
        new = np.clip(np.rint(old * self.grid.spacing / mm), 1, old).astype(int)
        weights = [axis_weights(size, count, size / count) for size, count in zip(old, new, strict=True)]
        scaling = nib.affines.from_matvec(np.diag(old / new), (old / new - 1) / 2)
        return Volume(self._mixed(weights), self.affine @ scaling)

    def blurred(self, sigma_mm: float) -> "Volume":
        """By a Gaussian, with zero beyond the grid."""
        kernels = [
            torch.from_numpy(ndimage.gaussian_filter1d(np.eye(size), sigma_mm / mm, mode="constant", truncate=3))
            for size, mm in zip(self.voxels.shape, self.grid.spacing, strict=True)
        ]
        return Volume(self._mixed(kernels), self.affine)

    def linear(self, grid: Grid) -> "Volume":
        """Interpolated, as float32, and averaged over the new voxels where those are larger. Zero outside."""
        voxels = self.voxels.astype(np.float32, copy=False)
        widths = np.linalg.norm((np.linalg.inv(self.affine) @ grid.affine)[:3, :3], axis=1)
        for axis, width in enumerate(widths):
            if width > 1.3:
                reach = np.abs(np.arange(-int(width / 2 + 0.5), int(width / 2 + 0.5) + 1))
                window = (width / 2 + 0.5 - reach).clip(0, 1)
                voxels = ndimage.correlate1d(voxels, window / window.sum(), axis, np.empty_like(voxels), "nearest")
        return Volume(voxels, self.affine).sampled(grid)

    def nearest(self, grid: Grid) -> "Volume":
        """For masks and labels. Zero outside."""
        return Volume(self.voxels.astype(np.uint8, copy=False), self.affine).sampled(grid, sitk.sitkNearestNeighbor)

    def _mixed(self, matrices: Sequence[torch.Tensor]) -> np.ndarray:
        return resample(torch.from_numpy(np.ascontiguousarray(self.voxels.T, np.float32)), matrices[::-1]).numpy().T

    def sampled(self, grid: Grid, interpolator: int = sitk.sitkLinear) -> "Volume":
        """At the centres of the voxels. ITK is given indices, since its images cannot be sheared."""
        relative = np.linalg.inv(self.affine) @ grid.affine
        if np.allclose(relative, relative.round(), rtol=0, atol=1e-5):  # the same voxels, so the values stay exact
            interpolator = sitk.sitkNearestNeighbor
        transform = as_itk_transform(relative)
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
