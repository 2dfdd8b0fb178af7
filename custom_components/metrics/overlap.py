"""Dice on tensors, for validation and for estimating a mask's quality without labels."""

import torch

from custom_components.regions import region_probabilities


def dice(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Dice (N, C) of masks or probabilities (N, C, ...); 1 where both are empty."""
    axes = tuple(range(2, first.ndim))
    total = first.sum(axes) + second.sum(axes)
    return torch.where(total > 0, 2 * (first * second).sum(axes) / total, 1.0)


def reliability(probabilities: torch.Tensor) -> float:
    """An estimate of one case's mean Dice from its probabilities (1, C, ...).

    It is the Dice between a cautious mask (p > 0.9) and a generous one (p > 0.1). Finding no tumour at all scores 0,
    since in a cohort of patients that is more likely a miss than not.
    """
    regions = region_probabilities(probabilities)
    return float(dice(regions > 0.9, regions > 0.1).mean()) if regions.max() > 0.5 else 0.0
