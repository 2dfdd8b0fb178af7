"""VISTA's gates and the adapters' losses. Every map is (1, regions, X, Y, Z)."""

from collections.abc import Sequence

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, softplus


def logit_entropy(logits: torch.Tensor) -> torch.Tensor:
    """The binary entropy of σ(z), as softplus(−|z|) + |z|·σ(−|z|), which is finite for any z."""
    size = logits.abs()
    return softplus(-size) + size * (-size).sigmoid()


def view_variance(views: Sequence[torch.Tensor]) -> torch.Tensor:
    """The population variance across the views' probabilities."""
    mean = views[0].clone()
    for view in views[1:]:
        mean += view
    mean /= len(views)
    variance = torch.zeros_like(mean)
    for view in views:
        deviation = view - mean
        variance.addcmul_(deviation, deviation, value=1 / len(views))
    return variance


def confidence_gate(anchor: torch.Tensor, confidence: float) -> torch.Tensor:
    """Where the anchor is at least ``confidence`` sure, either way."""
    return (anchor >= confidence) | (anchor <= 1 - confidence)


def pseudo_label_loss(
    logits: torch.Tensor, anchor: torch.Tensor, kept: torch.Tensor, negative_weight: float
) -> torch.Tensor:
    """Weighted mean binary cross-entropy against the rounded anchor, over the ``kept`` voxels; 0 if there are none."""
    targets = anchor.round()
    weights = targets.mul(1 - negative_weight).add_(negative_weight).mul_(kept)
    total = binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return total / weights.sum().clamp(min=1e-12)
