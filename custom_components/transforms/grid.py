"""The grid that a network works on, and the way from a scan to it and back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from custom_components.arguments import checked
from custom_components.cases import Scan
from custom_components.errors import InputError
from custom_components.imaging.resampling import axis_weights, resample, within_brain, z_score
from custom_components.regions import activate, to_levels, to_regions

#: Voxels that lie within this fraction of a voxel are the same. Headers round their spacings.
_SAME_VOXELS = 1e-3


class Placed(ABC):
    """Where any network's grid lies in one scan's box, and how its logits become that scan's mask.

    Attributes:
        removes_specks: unless the user decides, doubtful specks are removed from the mask.
        keeps_to_brain: the mask is cleared outside the brain.
        notes: what the user should know about how the scan was prepared.
    """

    removes_specks: bool = True
    keeps_to_brain: bool = True
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def scan_voxels(self) -> float:
        """How many of the scan's voxels one of this grid's covers."""

    @abstractmethod
    def back(self, maps: torch.Tensor) -> torch.Tensor:
        """Maps (..., X, Y, Z) on this grid, interpolated onto the scan's box."""

    def probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        """For logits (N, C, X, Y, Z) on this grid, what ``to_levels`` makes the mask of, in the scan's box."""
        return self.back(activate(logits))


#: Gives a scan's image (4, X, Y, Z) on a network's grid, and where that lies.
AnyGrid = Callable[[Scan], tuple[torch.Tensor, Placed]]


@dataclass(frozen=True)
class Placement(Placed):
    """Where a network's grid lies in one scan's box: for each axis, its start and its step in the scan's voxels."""

    scan_shape: tuple[int, ...]
    shape: tuple[int, ...]
    starts: tuple[float, ...]
    steps: tuple[float, ...]

    @property
    def box(self) -> tuple[slice, ...] | None:
        """Where the scan's box lies on this grid, if the grid has the scan's own voxels and only pads them."""
        box = []
        for voxels, size, start, step in zip(self.scan_shape, self.shape, self.starts, self.steps, strict=True):
            first = round(-start)
            if abs(start + first) + abs(step - 1) * size > _SAME_VOXELS or not 0 <= first <= size - voxels:
                return None
            box.append(slice(first, first + voxels))
        return tuple(box)

    @property
    def scan_voxels(self) -> float:
        return math.prod(self.steps)

    def levels(self, levels: torch.Tensor) -> torch.Tensor:
        """Levels (X, Y, Z) of the scan's box to (1, ...) on this grid, by majority for each region."""
        return to_levels(self.forward(to_regions(levels[None, None]).float()) + 1e-3)[0]

    def back(self, maps: torch.Tensor) -> torch.Tensor:
        if box := self.box:
            return maps[..., box[0], box[1], box[2]]
        weights = [
            axis_weights(size, scan_size, 1 / step, -start / step)
            for scan_size, size, start, step in zip(self.scan_shape, self.shape, self.starts, self.steps, strict=True)
        ]
        return resample(maps, [matrix / matrix.sum(dim=1, keepdim=True) for matrix in weights])

    def of_slices(self, count: int) -> "Placement":
        """For any ``count`` axial slices, on a grid that keeps the scan's own."""
        return replace(self, scan_shape=(*self.scan_shape[:2], count), shape=(*self.shape[:2], count))

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        """Volumes (..., X, Y, Z) of the scan's box, resampled onto this grid."""
        if box := self.box:
            padded = volumes.new_zeros(*volumes.shape[:-3], *self.shape)
            padded[..., box[0], box[1], box[2]] = volumes
            return padded
        return resample(volumes, list(map(axis_weights, self.scan_shape, self.shape, self.steps, self.starts)))


class Grid:
    """A model's input grid, in RAS axes.

    Args:
        size: with ``spacing``, the least size, to which the brain's box is padded. Without, the size to which the whole
            field of view is resized.
        spacing: voxel sizes in mm. None for an axis keeps the scan's own voxels along it, unpadded.
        multiple: a larger brain is padded to a multiple of this; one number, or one for each axis.
        fixed: a larger brain is shrunk to ``size`` instead, for a network that takes no other.
    """

    @checked
    def __init__(
        self,
        size: Sequence[int],
        spacing: Sequence[float | None] | None = None,
        multiple: int | Sequence[int] = 16,
        fixed: bool = False,
    ) -> None:
        numbers = [*size, *(side for side in spacing or () if side is not None)]
        has_three_axes = len(size) == 3 and (spacing is None or len(spacing) == 3)
        if not has_three_axes or not all(isinstance(n, int | float) and 0 < n < math.inf for n in numbers):
            raise InputError(f"size {size} and spacing {spacing} must each be three positive numbers")
        self.size = [int(side) for side in size]
        self.spacing = None if spacing is None else list(spacing)
        self.multiples = list(multiple) if isinstance(multiple, Sequence) else [multiple] * 3
        if len(self.multiples) != 3 or not all(isinstance(n, int) and n > 0 for n in self.multiples):
            raise InputError(f"size_multiple is {multiple!r}; it must be a positive whole number, or three")
        self.fixed = fixed

    def __call__(self, scan: Scan) -> tuple[torch.Tensor, Placement]:
        """The scan's image on this grid, z-scored over each sequence's brain, and where the grid lies."""
        placement = self.place(scan)
        if placement.box:
            return placement.forward(z_score(scan.image)), placement
        return z_score(within_brain(scan.image, placement.forward)), placement

    def place(self, scan: Scan) -> Placement:
        """Lay the grid over a scan. With a spacing it follows the brain's box, so the background's extent is moot."""
        scan_shape = tuple(scan.image.shape[1:])
        if self.spacing is None:
            steps = tuple(whole / size for whole, size in zip(scan.geometry.shape, self.size, strict=True))
            return Placement(scan_shape, tuple(self.size), tuple(-side.start for side in scan.box), steps)
        axes = map(self._place_axis, scan_shape, scan.geometry.spacing, self.size, self.spacing, self.multiples)
        return Placement(scan_shape, *zip(*axes, strict=True))

    def _place_axis(
        self, voxels: int, voxel_mm: float, least: int, spacing: float | None, multiple: int
    ) -> tuple[int, float, float]:
        if spacing is None:
            return voxels, 0.0, 1.0
        step = max(spacing / voxel_mm, voxels / least if self.fixed else 0)
        needed = math.ceil(voxels / step - 1e-3)
        size = math.ceil(max(needed, least) / multiple) * multiple
        return size, -((size - needed) // 2) * step, step
