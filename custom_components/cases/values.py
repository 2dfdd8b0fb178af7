"""One sequence's raw values: its background, its stray voxels, and whether they are an MR image's at all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: A voxel is stray if it lies this many times the usual range of values beyond that range. Vessels stay under 6.
_STRAY_RANGES = 12
_MAX_CT_AIR = -900


class Cleaned(NamedTuple):
    """``volume`` has zero ``background``, which had another value before, and ``strays`` voxels were replaced."""

    volume: np.ndarray
    background: float
    strays: int


def clean(volume: np.ndarray) -> Cleaned:
    """Zero the background, be it NaN or the constant that fills most corners, and replace absurd voxels."""
    corners = volume[np.ix_(*[[0, -1]] * 3)]
    values, counts = np.unique(corners, return_counts=True)
    background = values[counts.argmax()]
    if counts.max() < 4 or not np.isfinite(background):
        background = 0
    if background != 0:  # z-scoring undoes the offset
        volume = np.subtract(volume, background, dtype=np.result_type(volume, np.float32))
    extremes = volume.min(), volume.max()
    if not np.isfinite(extremes).all():
        volume = np.where(np.isfinite(volume), volume, 0)
        extremes = volume.min(), volume.max()

    sample = sample_signal(volume, 40).astype(np.float64)
    low, high = np.percentile(sample, (0.5, 99.5)) if sample.size > 200 else (0, 0)
    low, high = min(low - _STRAY_RANGES * (high - low), 0), max(high + _STRAY_RANGES * (high - low), 0)
    if sample.size <= 200 or sample.min() == sample.max() or (low <= extremes[0] and extremes[1] <= high):
        return Cleaned(volume, float(background), 0)
    strays = np.argwhere((volume < low) | (volume > high))
    return Cleaned(_replace_by_neighbours(volume, strays, low, high), float(background), len(strays))


def count_levels(volume: np.ndarray, spacing: Sequence[float]) -> int | None:
    """How many values a mask or a label map has: few, or constant over long stretches. None for an image."""
    steps = [max(1, round(6 / mm)) for mm in spacing]
    coarse = volume[:: steps[0], :: steps[1], :: steps[2]]
    inside = coarse != 0
    levels = len(np.unique(coarse[inside]))
    repeats = np.count_nonzero((coarse[:, 1:] == coarse[:, :-1]) & inside[:, 1:])
    return levels if levels <= 8 or repeats > 0.4 * np.count_nonzero(inside) else None


def in_hounsfield_units(volume: np.ndarray, background: float) -> bool:
    """Whether the brain had a CT's values, about 20 to 45, before ``background`` was subtracted."""
    sample = sample_signal(volume, 40).astype(np.float64) + background
    soft = int(np.count_nonzero((sample > 0) & (sample < 80)))
    return soft > (0.5 if has_ct_air(background) else 0.9) * sample.size


def has_ct_air(background: float) -> bool:
    return background <= _MAX_CT_AIR


def sample_signal(volume: np.ndarray, per_axis: int) -> np.ndarray:
    """The values that are not zero, on a grid of about ``per_axis`` voxels along each axis."""
    coarse = volume[tuple(slice(None, None, max(1, size // per_axis)) for size in volume.shape)]
    return coarse[coarse != 0]


def _replace_by_neighbours(volume: np.ndarray, indices: np.ndarray, low: float, high: float) -> np.ndarray:
    """Give each voxel the median of its valid neighbours in the brain, or zero if most of the six are background."""
    steps = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    around = volume[*(indices[:, None] + steps).clip(0, np.subtract(volume.shape, 1)).T].astype(np.float64)
    around[(around < low) | (around > high)] = np.nan
    around[0, np.isnan(around).all(axis=0)] = 0
    inside = np.count_nonzero(around, axis=0) >= 3
    around[(around == 0) & inside & (np.abs(around) > 0).any(axis=0)] = np.nan
    replaced = volume.copy(order="K")
    replaced[*indices.T] = np.where(inside, np.nanmedian(around, axis=0), 0)
    return replaced
