"""Training augmentation, in torch, so that it runs on the training device."""

import itertools
import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from custom_components.imaging import shifts
from custom_components.imaging.resampling import axis_weights, resample, within_brain
from custom_components.imaging.shifts import Spacing
from custom_components.regions import SEQUENCES, to_levels, to_regions


def transplant(
    image: torch.Tensor, levels: torch.Tensor, donor: torch.Tensor, donor_levels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Blend a donor's tumour, with a soft margin, into the brain of a z-scored image of the same shape."""
    shared = (image.bool() & donor.bool()).all(dim=0, keepdim=True)
    weight = (2.5 * _blur(_blur(donor_levels.bool().float()))).clamp(max=1) * shared
    return torch.lerp(image, donor, weight), torch.where(weight > 0.5, donor_levels, levels)


def displace(
    image: torch.Tensor, levels: torch.Tensor, spacing: Spacing, rng: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Scale a case by 0.35 to 1.2 about the centre, and move it up to 25 mm along each axis."""
    step = math.exp(-rng.uniform(math.log(0.35), math.log(1.2)))
    moves = rng.uniform(-25, 25, 3) / np.asarray(spacing)
    weights = [
        axis_weights(size, size, step, size / 2 - (size / 2 + move) * step)
        for size, move in zip(image.shape[1:], moves, strict=True)
    ]
    regions = resample(to_regions(levels[None]).to(image.dtype), weights)
    return within_brain(image, lambda volumes: resample(volumes, weights)), to_levels(regions)[0]


def warp(
    image: torch.Tensor, levels: torch.Tensor, spacing: Spacing, rng: np.random.Generator, degrees: float, zoom: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotate up to ``degrees`` about each axis, scale up to ``zoom`` either way, move, and deform elastically."""
    rotation = Rotation.from_euler("xyz", rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix()
    scales = zoom ** rng.uniform(-1, 1) * rng.uniform(0.92, 1.08, 3)
    grid = shifts.sampling_grid(image, spacing, rotation * scales, rng.uniform(-8, 8, 3))
    grid = grid + shifts.smooth_field(image, 7, rng, count=3).movedim(0, -1) * rng.uniform(0, 0.05)
    points, brains = grid.reshape(-1, 3), image.bool().to(image.dtype)
    # Only a third of the grid is brain, and interpolation is most of a training step's augmentation.
    inside = shifts.sample_at(brains.amax(dim=0, keepdim=True), points, "nearest")[0].nonzero()[:, 0]
    maps = torch.cat([image, brains, to_regions(levels[None])[0].to(image.dtype)])
    values, coverage, regions = shifts.sample_at(maps, points[inside]).split(len(image))

    def placed(sampled: torch.Tensor) -> torch.Tensor:
        return sampled.new_zeros(len(sampled), len(points)).index_copy_(1, inside, sampled).view(-1, *image.shape[1:])

    return placed(torch.where(coverage > 0.499, values / coverage, 0)), placed(to_levels(regions[None])[0])


def mirror(image: torch.Tensor, levels: torch.Tensor, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Flip each axis with probability one half."""
    axes = [axis for axis in (1, 2, 3) if rng.random() < 0.5]
    return image.flip(axes), levels.flip(axes)


def vary_tumour_contrast(image: torch.Tensor, levels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Brighten or darken each kind of tumour tissue in each z-scored sequence."""
    tissues = _blur(torch.cat([levels == level for level in (1, 2, 3)]).float())
    offsets = torch.from_numpy(rng.uniform(-0.5, 0.5, (len(image), 3))).float().to(image.device, non_blocking=True)
    return image + torch.tensordot(offsets, tissues, dims=1) * image.bool()


def add_artefacts(image: torch.Tensor, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Now and then bend a z-scored sequence's intensities, add ghosts or ringing, or thicken all sequences' slices."""
    thickness = rng.uniform(3, 7) if rng.random() < 0.15 else 0
    varied = []
    for volume in image:
        brain = volume != 0
        if rng.random() < 0.25:
            volume = bend(volume, rng) * brain
        if rng.random() < 0.06:
            volume = shifts.ghosting(volume, rng.uniform(0, 0.3), spacing, rng) * brain
        if rng.random() < 0.12:
            volume = shifts.ringing(volume, rng.uniform(1.2, 3), spacing, rng) * brain
        if thickness:
            volume = shifts.thick_slices(volume, thickness, spacing, rng) * brain
        varied.append(volume)
    return torch.stack(varied)


def bend(volume: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Map z-scores through a random increasing curve of four straight pieces, each with a slope of 0.5 to 2."""
    edges = [-math.inf, *sorted(rng.uniform(-1.5, 2.5, 3)), math.inf]
    bent = torch.zeros_like(volume)
    for low, high in itertools.pairwise(edges):
        bent.add_(volume.clamp(low, high) - min(max(0, low), high), alpha=2 ** rng.uniform(-1, 1))
    return bent


def vary_acquisition(image: torch.Tensor, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Give each sequence of (4, X, Y, Z) its own random site shifts."""
    varied = []
    for sequence, volume in zip(SEQUENCES, image, strict=True):
        brain = volume != 0
        for shift, probability, low, high, options in (
            (shifts.misregistration, 0.1 if sequence != "T1c" and volume.shape[2] > 1 else 0, 0, 2.5, {}),
            (shifts.weak_enhancement, 0.25 if sequence == "T1c" else 0.1, 0, 0.6, {}),
            (shifts.contrast, 0.4, -0.6, 0.6, {}),
            (shifts.bias_field, 0.4, 0, 0.25, {}),
            (shifts.thick_slices, 0.3, 2, 7, {"axis": int(rng.choice([0, 1, 2, 2]))}),
            (shifts.noise, 0.25, 0, 0.35, {"portable": False}),
        ):
            if rng.random() < probability:
                volume = shift(volume, rng.uniform(low, high), spacing, rng, **options) * brain  # type: ignore[operator]
        varied.append(volume)
    return torch.stack(varied)


def _blur(maps: torch.Tensor) -> torch.Tensor:
    """The mean over 3 × 3 × 3 voxels."""
    return resample(maps, [torch.ones(size, size).triu(-1).tril(1) / 3 for size in maps.shape[-3:]])
