"""The views of slices (N, 4, X, Y) that a ``SliceLearner`` trains on."""

import math

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample

from custom_components import runtime
from custom_components.imaging import shifts
from custom_components.imaging.augmentation import vary_acquisition
from custom_components.imaging.resampling import within_brain
from custom_components.regions import to_levels, to_regions


def weak_view(slices: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """A slight gamma change of one sequence, in about a third of the slices."""
    view = slices.clone()
    for row in np.flatnonzero(rng.random(len(slices)) < 0.3):
        plane = view[row, int(rng.integers(slices.shape[1]))]
        plane.copy_(shifts.contrast(plane, rng.uniform(-0.15, 0.15), (), rng) * plane.bool())
    return view


def strong_view(slices: torch.Tensor, pixel_mm: float, rng: np.random.Generator) -> torch.Tensor:
    """Changes of intensity alone, so that a label still fits: contrast, bias, blur and noise."""
    return torch.stack([vary_acquisition(image[..., None], (pixel_mm,) * 3, rng)[..., 0] for image in slices])


def random_affine(
    slices: torch.Tensor, levels: torch.Tensor, rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Mirror each slice with its label at random, turn it by up to 20° and scale it by up to 15%."""
    count, _, rows, columns = slices.shape
    angle, zoom = np.radians(rng.uniform(-20, 20, count)), rng.uniform(0.85, 1.15, count)
    cos, sin, (across, down) = zoom * np.cos(angle), zoom * np.sin(angle), rng.uniform(-0.05, 0.05, (2, count))
    matrices = np.array([[cos, -sin * rows / columns, across], [sin * columns / rows, cos, down]]).transpose(2, 0, 1)
    matrices[:, 1] *= rng.choice([-1, 1], (count, 1))
    theta = runtime.send(torch.from_numpy(matrices).to(slices.dtype), slices.device)
    grid = affine_grid(theta, list(slices.shape), align_corners=False)

    def sample(maps: torch.Tensor) -> torch.Tensor:
        return grid_sample(maps, grid, align_corners=False)

    return within_brain(slices, sample), to_levels(sample(to_regions(levels).float()))


def cutmix_boxes(count: int, shape: tuple[int, ...], rng: np.random.Generator) -> torch.Tensor:
    """Masks (count, 1, X, Y), each of one box whose sides are half to all of the slice's."""
    boxes = torch.zeros(count, 1, *shape, dtype=torch.bool)
    for box in boxes:
        sides = [int(rng.integers(math.ceil(size / 2), size + 1)) for size in shape]
        x, y = (int(rng.integers(size - side + 1)) for size, side in zip(shape, sides, strict=True))
        box[:, x : x + sides[0], y : y + sides[1]] = True
    return boxes


def cutmix(batch: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """Fill each item's box from the item before it."""
    return torch.where(boxes, batch.roll(1, dims=0), batch)
