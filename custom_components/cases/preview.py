"""A coarse copy of a scan, on which its content is checked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from custom_components.imaging.resampling import axis_weights, resample

PREVIEW_MM = 3.0


class Preview(NamedTuple):
    """Sequences (C, X, Y, Z) in voxels of ``PREVIEW_MM``, with one voxel of background around them.

    Attributes:
        values: z-scored within the brain, and zero outside it.
        brains: where each sequence has signal.
    """

    values: torch.Tensor
    brains: torch.Tensor

    @property
    def union(self) -> np.ndarray:
        """Where any sequence has signal."""
        return np.logical_or.reduce(self.brains.numpy())

    @property
    def shared(self) -> np.ndarray:
        """Where every sequence has signal."""
        return np.logical_and.reduce(self.brains.numpy())

    @classmethod
    def of(cls, image: np.ndarray, spacing: Sequence[float]) -> "Preview":
        """From an image (C, X, Y, Z) with zero background."""
        factors = [max(1, int(PREVIEW_MM / mm + 0.01)) for mm in spacing]
        sums = torch.from_numpy(_block_sums(image, factors, np.float32))
        counts = torch.from_numpy(_block_sums((image != 0).view(np.uint8), factors, np.uint16).astype(np.float32))
        steps = [PREVIEW_MM / (mm * factor) for mm, factor in zip(spacing, factors, strict=True)]
        if not np.allclose(steps, 1):
            sizes = zip(sums.shape[1:], steps, strict=True)
            weights = [axis_weights(size, max(1, round(size / step)), step, 0.0) for size, step in sizes]
            sums, counts = resample(sums, weights), resample(counts, weights)
        brains = counts > 0.5 * float(np.prod(factors))
        values = z_scored(sums / counts.clamp(min=1e-6), brains)
        return cls(*(torch.nn.functional.pad(part, [1] * 6) for part in (values, brains)))


def z_scored(values: torch.Tensor, brains: torch.Tensor) -> torch.Tensor:
    """Standardise within the brain, over the last three axes."""
    axes, inside = (-3, -2, -1), brains.float()
    count = inside.sum(axes, keepdim=True).clamp(min=1)
    centred = (values - (values * inside).sum(axes, keepdim=True) / count) * inside
    return centred / (centred.square().sum(axes, keepdim=True) / count).sqrt().clamp(min=1e-18)


def eroded(mask: np.ndarray) -> np.ndarray:
    """Without the voxels that share a face with the background, along the last three axes."""
    inner = mask.copy()
    for axis in (-3, -2, -1):
        rows, source = np.moveaxis(inner, axis, 0), np.moveaxis(mask, axis, 0)
        rows[1:] &= source[:-1]
        rows[:-1] &= source[1:]
    return inner


def blurred(volumes: np.ndarray, sigma_mm: float) -> np.ndarray:
    """A Gaussian blur of a preview's last three axes, with zero beyond them."""
    sigma, kernels = sigma_mm / PREVIEW_MM, []
    for size in volumes.shape[-3:]:
        offsets = (torch.arange(size) - torch.arange(size)[:, None]) / sigma
        kernels.append((-offsets.square() / 2).exp() * (offsets.abs() < 4) / (sigma * (2 * np.pi) ** 0.5))
    return resample(torch.from_numpy(volumes.astype(np.float32)), kernels).numpy()


def _block_sums(image: np.ndarray, factors: Sequence[int], dtype: type) -> np.ndarray:
    for axis, factor in enumerate(factors, start=1):
        rows = np.moveaxis(image, axis, 0)
        total: np.ndarray = rows[::factor].astype(dtype)
        for start in range(1, factor):
            part = rows[start::factor]
            total[: len(part)] += part
        image = np.moveaxis(total, 0, axis)
    return np.ascontiguousarray(image)
