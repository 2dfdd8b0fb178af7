"""How unsure a model is of each slice, and of a whole case, from its probabilities alone."""

import torch
from torch import Tensor


def measure_doubt(probabilities: Tensor, brain: Tensor) -> dict[str, Tensor]:
    """From level probabilities (S, K, H, W), where a region is every level from one upwards.

    Returns:
        ``doubt`` (S,), the sum of p·(1 − p) over the regions and the brain's pixels; and ``extents`` (S, K − 1, 2),
        each region's pixels above 0.9 and above 0.1.
    """
    doubt = torch.zeros(len(brain), dtype=torch.float64)
    extents = torch.zeros(len(brain), probabilities.shape[1] - 1, 2, dtype=torch.int64)
    for row, (levels, inside) in enumerate(zip(probabilities, brain.to(probabilities.device), strict=True)):
        regions = (levels[1:].float() * inside).flip(0).cumsum(dim=0).clamp_(max=1).flatten(1).cpu()
        doubt[row] = (regions * (1 - regions)).sum()
        extents[row] = torch.stack([(regions > level).sum(dim=1, dtype=torch.int32) for level in (0.9, 0.1)], dim=1)
    return {"doubt": doubt, "extents": extents}


def sureness(extents: Tensor) -> float:
    """The regions' mean Dice between a cautious and a generous mask. An empty region counts as unsure.

    >>> sureness(torch.tensor([[[10, 30], [0, 0]]]))
    0.25
    """
    cautious, generous = extents.sum(dim=0).double().unbind(dim=1)
    return float((2 * cautious / (cautious + generous).clamp(min=1)).mean())
