"""Dice on tensors, for validation and for estimating a mask's quality without labels."""

import torch

from custom_components.regions import region_probabilities


def dice(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Dice (N, C) of masks or probabilities (N, C, ...); 1 where both are empty."""
    axes = tuple(range(2, first.ndim))
    total = first.sum(axes) + second.sum(axes)
    return torch.where(total > 0, 2 * (first * second).sum(axes) / total, 1.0)


def reliability(probabilities: torch.Tensor) -> float:
    """An estimate of one case's mean Dice: the soft Dice between its probabilities (1, C, ...) and their own mask."""
    regions = region_probabilities(probabilities)
    return float(dice(regions * (regions > 0.05), regions > 0.5).mean())
