"""Separable resampling, as one small matrix product for each axis."""

from collections.abc import Callable, Sequence

import torch
from torch.nn.functional import embedding_bag


def axis_weights(size: int, new_size: int, step: float, start: float = 0.0) -> torch.Tensor:
    """The (new_size, size) matrix that resamples one axis.

    New voxel i covers [start + i·step, start + (i + 1)·step), in old voxels. It takes the mean over a window of
    max(step, 1) old voxels around its centre: the block mean when shrinking and linear interpolation when enlarging.
    What lies beyond the old axis counts as zero.
    """
    width = max(step, 1.0)
    centres = start + step * (torch.arange(new_size, dtype=torch.float64)[:, None] + 0.5)
    edges = torch.arange(size, dtype=torch.float64)
    overlap = torch.minimum(centres + width / 2, edges + 1) - torch.maximum(centres - width / 2, edges)
    return (overlap.clamp(min=0) / width).float()


def resample(volumes: torch.Tensor, weights: Sequence[torch.Tensor]) -> torch.Tensor:
    """Apply one matrix to each of the last three axes of ``volumes``."""
    along_x, along_y, along_z = (matrix.to(volumes, non_blocking=True) for matrix in weights)
    if enlarging := len(along_z) > volumes.shape[-1]:  # The dense product takes the smaller volume.
        volumes = _mix_rows(along_y, volumes @ along_z.T)
    volumes = _mix_rows(along_x, volumes.flatten(-2)).unflatten(-1, volumes.shape[-2:])
    return volumes if enlarging else _mix_rows(along_y, volumes) @ along_z.T


def _mix_rows(matrix: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """``matrix @ rows``. On a CPU it is ten times as fast to sum just the few rows that have a weight."""
    if not rows.is_cpu or not rows.numel() or (taps := max(int(matrix.count_nonzero(dim=1).max()), 1)) > 12:
        return matrix @ rows
    used, batch = matrix.abs().topk(taps).indices.sort().values, rows.shape[:-2].numel()
    bags = (used + rows.shape[-2] * torch.arange(batch)[:, None, None]).flatten(0, 1)
    weights = matrix.gather(1, used).repeat(batch, 1)
    mixed = embedding_bag(bags, rows.reshape(-1, rows.shape[-1]).contiguous(), mode="sum", per_sample_weights=weights)
    return mixed.view(*rows.shape[:-2], len(matrix), -1)


def within_brain(volumes: torch.Tensor, interpolate: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """Apply a linear ``interpolate`` without blending brain and background, which is zero before and after."""
    coverage = interpolate(volumes.bool().to(volumes.dtype))
    return torch.where(coverage > 0.499, interpolate(volumes) / coverage, 0)


def z_score(volumes: torch.Tensor) -> torch.Tensor:
    """Give each volume (the last three axes) mean 0 and deviation 1 over its non-zero voxels; the rest stay zero."""
    axes, brain = (-3, -2, -1), volumes.bool().to(volumes.dtype)
    count = brain.sum(axes, keepdim=True).clamp(min=1)
    centred = (volumes - volumes.sum(axes, keepdim=True) / count).mul_(brain)
    deviation = (centred.square().sum(axes, keepdim=True) / count).sqrt()
    return centred.div_(deviation.clamp(min=torch.finfo(volumes.dtype).tiny))
