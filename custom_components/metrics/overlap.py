"""Dice on tensors."""

import torch


def dice(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Dice (N, C) of masks or probabilities (N, C, ...); 1 where both are empty."""
    axes = tuple(range(2, first.ndim))
    total = first.sum(axes) + second.sum(axes)
    return torch.where(total > 0, 2 * (first * second).sum(axes) / total, 1.0)
