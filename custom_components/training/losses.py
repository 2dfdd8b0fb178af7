"""Supervised losses. Targets are levels (N, 1, ...)."""

import torch
from monai.losses import DiceLoss
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from custom_components.regions import to_regions


class RegionLoss(nn.Module):
    """Dice + binary cross-entropy on the logits of the three nested regions.

    Dice is averaged over cases, so that a small tumour counts as much as a large one. ``smooth`` voxels are added to
    its numerator and denominator, so that a rightly empty region costs nothing.
    """

    def __init__(self, smooth: float = 5.0) -> None:
        super().__init__()
        self.dice = DiceLoss(sigmoid=True, smooth_nr=smooth, smooth_dr=smooth)

    def forward(self, logits: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
        logits, regions = logits.float().contiguous(), to_regions(levels).float()
        return self.dice(logits, regions) + binary_cross_entropy_with_logits(logits, regions)


class ClassLoss(nn.Module):
    """Cross-entropy + Dice on the logits of the four levels; Dice over the whole batch, without background."""

    def __init__(self) -> None:
        super().__init__()
        self.dice = DiceLoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)

    def forward(self, logits: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
        logits = logits.float().contiguous()
        return self.dice(logits, levels) + cross_entropy(logits, levels[:, 0].long())
