"""Telling a head from a skull-stripped brain."""

from collections.abc import Sequence

import numpy as np

from custom_components.cases.values import sample_signal

_DEPTH_MM, _RAYS_ACROSS = 24, 12


def has_air(volume: np.ndarray) -> bool:
    """Whether much of the signal is as dark as the noise around a head. Little of a stripped brain is."""
    if (values := sample_signal(volume, 24)).size < 100:
        return False
    low, high = np.percentile(values, (1, 95))
    return bool(np.mean(values < low + 0.1 * (high - low)) > 0.25)


def skull_share(volume: np.ndarray, spacing: Sequence[float], has_bright_fat: bool) -> float:
    """The share of rays into ``volume`` (standard axes, zero background) that meet a skull.

    They come from the sides, the front, the back and above. A skull shows within 24 mm as scalp, then dark bone. In a
    sequence that ``has_bright_fat``, a surface far brighter than the tissue below is scalp as well.
    """
    if (sample := sample_signal(volume, 24)).size < 100:
        return 0.0
    lowest, typical = np.percentile(sample, (1, 50))
    floor, hits = min(lowest, 0), list[bool]()
    for axis, direction in ((0, 1), (0, -1), (1, 1), (1, -1), (2, -1)):
        lines = np.moveaxis(volume, axis, 2)[..., ::direction]
        rows, columns = (np.linspace(0.3 * n, 0.7 * n, _RAYS_ACROSS).astype(int) for n in lines.shape[:2])
        rays = _thick_rays(lines, rows, columns, np.delete(spacing, axis))
        rays = rays[np.count_nonzero(rays, axis=1) * spacing[axis] > 2 * _DEPTH_MM]
        depths = (rays != 0).argmax(axis=1)[:, None] + np.arange(max(round(_DEPTH_MM / spacing[axis]), 1))
        values = np.take_along_axis(rays, depths, axis=1)
        relative = np.where(values != 0, (values - floor) / max(typical - floor, 1e-30), 0)
        bone = (relative < 0.4) & (np.maximum.accumulate(relative, axis=1) > 0.7)
        fat = relative[:, : max(relative.shape[1] // 2, 1)] > (1.6 if has_bright_fat else np.inf)
        hits.extend(np.atleast_1d(bone.any(axis=1) | fat.any(axis=1)))
    return float(np.mean(hits)) if hits else 0.0


def _thick_rays(lines: np.ndarray, rows: np.ndarray, columns: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Rays (N, depth) that average the signal over a width of about 3 mm, since noise would pass for bone."""
    steps = [int(1.4 / mm) for mm in spacing]
    bundle = []
    for side in (-1, 0, 1) if any(steps) else (0,):
        across = (rows + side * steps[0]).clip(0, lines.shape[0] - 1)
        along = (columns + side * steps[1]).clip(0, lines.shape[1] - 1)
        bundle.append(lines[np.ix_(across, along)].reshape(-1, lines.shape[2]))
    counts = np.count_nonzero(bundle, axis=0)
    return np.where(2 * counts > len(bundle), np.sum(bundle, axis=0) / counts.clip(min=1), 0)
