"""Supervised losses. Targets are levels (N, 1, ...)."""

from collections.abc import Callable, Sequence

import torch
from monai.losses import DiceLoss
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, interpolate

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


def supervised_loss(
    loss: Callable[..., torch.Tensor], outputs: torch.Tensor | Sequence[torch.Tensor], levels: torch.Tensor
) -> torch.Tensor:
    """``loss`` of a network's output, or the weighted mean over its list of outputs, each at its own resolution.

    Each output weighs half as much as the one before. A scalar among them is the network's own loss, as
    ``SegResNetVAE``'s is, and a tenth of it is added.
    """
    if isinstance(outputs, torch.Tensor):
        return loss(outputs, levels)
    maps = [output for output in outputs if output.ndim]
    weights = [0.5**index for index in range(len(maps))]
    terms = [loss(logits, interpolate(levels, logits.shape[2:])) for logits in maps]
    mean = torch.stack([weight * term for weight, term in zip(weights, terms, strict=True)]).sum() / sum(weights)
    return mean + 0.1 * sum(output for output in outputs if not output.ndim)
