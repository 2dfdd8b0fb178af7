"""The grid of an nnU-Net model: the file's own axes, the brain's box, and the spacing of its plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from nibabel import orientations
from scipy import ndimage

from custom_components.cases import Scan
from custom_components.imaging.resampling import resample
from custom_components.networks.outputs import level_logits, winning_regions
from custom_components.transforms.grid import Placed

#: An axis with voxels over this many times as long as another's is resampled by itself.
_ANISOTROPY = 3
#: A spline rings on without end. Below this, the background is exactly zero again.
_RINGING = 1e-5


class Interpolation(NamedTuple):
    """The splines' orders: in general, and across thick slices.

    Attributes:
        separate: whether to treat the axis of the longest voxels so; None decides by the spacings.
    """

    order: int
    order_across: int = 0
    separate: bool | None = None

    def thick_axis(self, spacing: Sequence[float], new_spacing: Sequence[float]) -> int | None:
        for sides in (spacing, new_spacing):
            if self.separate or (self.separate is None and max(sides) / min(sides) > _ANISOTROPY):
                longest = [axis for axis, side in enumerate(sides) if side == max(sides)]
                return longest[0] if len(longest) == 1 else None
        return None

    def weights(self, shape: Sequence[int], new_shape: Sequence[int], thick_axis: int | None) -> list[torch.Tensor]:
        orders = [self.order_across if axis == thick_axis else self.order for axis in range(3)]
        return list(map(_spline_weights, shape, new_shape, orders))


@dataclass(frozen=True)
class PlannedPlacement(Placed):
    """Its masks are nnU-Net's own: logits are interpolated, not probabilities, and nothing is removed afterwards.

    Attributes:
        axes: for each axis of the grid, the standard one.
        flipped: the standard axes that the grid runs against.
        weights: the matrices that resample to the scan's voxels; none if the grid has those.
    """

    removes_specks = keeps_to_brain = False

    axes: tuple[int, ...]
    flipped: tuple[int, ...]
    weights: Sequence[torch.Tensor]
    has_classes: bool
    notes: tuple[str, ...] = ()

    @property
    def scan_voxels(self) -> float:
        return float(np.prod([matrix.shape[0] / matrix.shape[1] for matrix in self.weights]))

    def back(self, maps: torch.Tensor) -> torch.Tensor:
        maps = resample(maps, self.weights) if self.weights else maps
        return maps.movedim((-3, -2, -1), tuple(axis - 3 for axis in self.axes)).flip([at - 3 for at in self.flipped])

    def probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        if self.has_classes:
            return winning_regions(self.back(level_logits(logits)))
        return self.back(logits.float()).sigmoid()


@dataclass(frozen=True)
class PlannedGrid:
    """Prepares a scan as nnU-Net does: z-scores the brain's box, and then resamples it.

    Attributes:
        transposition: the plans' ``transpose_forward``, which applies to the file's axes in reverse.
        spacing: of the grid's axes.
        masked: for each of ``SEQUENCES``, whether to z-score it within the brain only.
        there: how images are resampled; ``back``, how logits are.
        has_classes: the likeliest class wins; otherwise each region is thresholded.
        orientation: the axis codes, such as ``RAS``, that files are first turned to. None takes them as they are.
    """

    transposition: Sequence[int]
    spacing: Sequence[float]
    masked: Sequence[bool]
    there: Interpolation
    back: Interpolation
    has_classes: bool
    orientation: str | None = None

    def __call__(self, scan: Scan) -> tuple[torch.Tensor, PlannedPlacement]:
        turned = orientations.axcodes2ornt(self.orientation) if self.orientation else scan.geometry.orientation
        axes = tuple(int(turned[2 - axis, 0]) for axis in self.transposition)
        flipped = tuple(int(axis) for axis, direction in turned if direction < 0)
        image = self._z_score(scan).flip([axis + 1 for axis in flipped]).permute(0, *(axis + 1 for axis in axes))

        spacing = [float(np.float32(scan.geometry.spacing[axis])) for axis in axes]  # as the header has it
        shape = list(image.shape[1:])
        new_shape = [
            max(round(old / new * size), 1) for old, new, size in zip(spacing, self.spacing, shape, strict=True)
        ]
        weights = []
        if new_shape != shape:
            image = self._resample(image, new_shape, self.there.thick_axis(spacing, self.spacing))
            weights = self.back.weights(new_shape, shape, self.back.thick_axis(self.spacing, spacing))
        notes = []
        if not self.orientation and turned[:, 0].tolist() != [0, 1, 2]:
            notes.append(
                f"its axes are stored as {''.join(orientations.ornt2axcodes(turned))}, and nnU-Net does not turn them; "
                "if the model was trained on other files, give their orientation in its dataset.json"
            )
        return image.contiguous(), PlannedPlacement(axes, flipped, weights, self.has_classes, tuple(notes))

    def _z_score(self, scan: Scan) -> torch.Tensor:
        brain = torch.from_numpy(ndimage.binary_fill_holes(scan.brain.numpy())) if any(self.masked) else scan.brain
        volumes = []
        for volume, is_masked in zip(scan.image, self.masked, strict=True):
            deviation, mean = torch.std_mean(volume[brain] if is_masked else volume, correction=0)
            volumes.append((volume - mean) / deviation.clamp(min=1e-8) * (brain if is_masked else 1))
        return torch.stack(volumes)

    def _resample(self, image: torch.Tensor, shape: Sequence[int], thick_axis: int | None) -> torch.Tensor:
        """The overshoot of the splines is clipped to the range of each volume, or of each thick slice."""
        weights = self.there.weights(image.shape[1:], shape, thick_axis)
        same = [torch.eye(size) for size in image.shape[1:]]
        within = [axis + 1 for axis in range(3) if axis != thick_axis]
        first = [same[axis] if axis == thick_axis else weights[axis] for axis in range(3)]
        image = resample(image, first).clamp(image.amin(within, keepdim=True), image.amax(within, keepdim=True))
        if thick_axis is not None:
            image = (image.movedim(thick_axis + 1, -1) @ weights[thick_axis].T).movedim(-1, thick_axis + 1)
        return image.where(image.abs() > _RINGING, 0)


def _spline_weights(size: int, new_size: int, order: int) -> torch.Tensor:
    """The (new_size, size) matrix that resizes an axis, with the edge's value beyond it."""
    places = [size / new_size * (np.arange(new_size) + 0.5) - 0.5]
    columns = [ndimage.map_coordinates(unit, places, order=order, mode="nearest") for unit in np.eye(size)]
    matrix = torch.from_numpy(np.stack(columns, axis=1)).float()
    return matrix.where(matrix.abs() > 1e-9, 0)
