"""Training augmentation, in torch, so that it runs on the training device."""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample

from custom_components.regions import SEQUENCES, to_levels, to_regions
from custom_components.transforms import shifts
from custom_components.transforms.resampling import resample, within_brain
from custom_components.transforms.shifts import Spacing


def transplant(
    image: torch.Tensor, levels: torch.Tensor, donor: torch.Tensor, donor_levels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Blend a donor's tumour, with a soft margin, into the brain of a z-scored image of the same shape."""
    shared = (image.bool() & donor.bool()).all(dim=0, keepdim=True)
    weight = (2.5 * _blur(_blur(donor_levels.bool().float()))).clamp(max=1) * shared
    return torch.lerp(image, donor, weight), torch.where(weight > 0.5, donor_levels, levels)


def warp(
    image: torch.Tensor, levels: torch.Tensor, spacing: Spacing, rng: np.random.Generator, degrees: float, zoom: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotate up to ``degrees`` about each axis, scale up to ``zoom`` either way, move, and deform elastically."""
    rotation = Rotation.from_euler("xyz", rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix()
    scales = zoom ** rng.uniform(-1, 1) * rng.uniform(0.92, 1.08, 3)
    grid = shifts.sampling_grid(image, spacing, rotation * scales, rng.uniform(-8, 8, 3))
    grid = grid + shifts.smooth_field(image, 7, rng, count=3).movedim(0, -1) * rng.uniform(0, 0.05)

    def sample(volumes: torch.Tensor) -> torch.Tensor:
        slabs = math.gcd(grid.shape[1], torch.get_num_threads())  # a CPU spreads only the batch over its threads
        batch = volumes.expand(slabs, *volumes.shape), grid.view(slabs, -1, *grid.shape[2:])
        return grid_sample(*batch, align_corners=False).transpose(0, 1).flatten(1, 2)

    return within_brain(image, sample), to_levels(sample(to_regions(levels[None])[0].float())[None])[0]


def mirror(image: torch.Tensor, levels: torch.Tensor, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Flip each axis with probability one half."""
    axes = [axis for axis in (1, 2, 3) if rng.random() < 0.5]
    return image.flip(axes), levels.flip(axes)


def vary_tumour_contrast(image: torch.Tensor, levels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Brighten or darken each kind of tumour tissue in each z-scored sequence."""
    tissues = _blur(torch.cat([levels == level for level in (1, 2, 3)]).float())
    offsets = torch.from_numpy(rng.uniform(-0.5, 0.5, (len(image), 3))).float().to(image.device, non_blocking=True)
    return image + torch.tensordot(offsets, tissues, dims=1) * image.bool()


def vary_acquisition(image: torch.Tensor, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Give each sequence of (4, X, Y, Z) its own random site shifts."""
    varied = []
    for sequence, volume in zip(SEQUENCES, image, strict=True):
        brain = volume != 0
        for shift, probability, low, high, options in (
            (shifts.misregistration, 0.1 * (sequence != "T1c" and volume.shape[2] > 1), 0, 2.5, {}),
            (shifts.weak_enhancement, 0.25 if sequence == "T1c" else 0.1, 0, 0.6, {}),
            (shifts.contrast, 0.4, -0.6, 0.6, {}),
            (shifts.bias_field, 0.4, 0, 0.25, {}),
            (shifts.thick_slices, 0.3, 2, 7, {"axis": int(rng.choice([0, 1, 2, 2]))}),
            (shifts.noise, 0.25, 0, 0.35, {}),
        ):
            if rng.random() < probability:
                volume = shift(volume, rng.uniform(low, high), spacing, rng, **options) * brain  # type: ignore[operator]
        varied.append(volume)
    return torch.stack(varied)


def _blur(maps: torch.Tensor) -> torch.Tensor:
    """The mean over 3 × 3 × 3 voxels."""
    return resample(maps, [torch.ones(size, size).triu(-1).tril(1) / 3 for size in maps.shape[-3:]])
