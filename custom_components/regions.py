"""The vocabulary that every layer shares: four sequences and three nested regions.

Inside the package a segmentation is a map of *levels*: 0 background, 1 oedema, 2 non-enhancing core, 3 enhancing
tumour. A region is every voxel at or above its level, so regions nest by construction.
"""

import torch

SEQUENCES = ("T1", "T1c", "T2", "FLAIR")
REGIONS = {"ET": 3, "TC": 2, "WT": 1}
LEVEL_NAMES = ("background", "oedema", "non-enhancing core", "enhancing tumour")
#: From the Okabe-Ito palette, which colour-blind readers can tell apart.
LEVEL_COLOURS = ((0, 0, 0), (0, 158, 115), (86, 180, 233), (230, 159, 0))


def to_regions(levels: torch.Tensor) -> torch.Tensor:
    """Levels (N, 1, ...) to ET, TC and WT as booleans (N, 3, ...)."""
    return torch.cat([levels >= level for level in REGIONS.values()], dim=1)


def nest(probabilities: torch.Tensor) -> torch.Tensor:
    """TC ← max(TC, ET), then WT ← max(WT, TC), on (N, 3, ...)."""
    nested = probabilities.clone()
    nested[:, 1].clamp_(min=nested[:, 0])
    nested[:, 2].clamp_(min=nested[:, 1])
    return nested


def to_levels(probabilities: torch.Tensor) -> torch.Tensor:
    """Levels (N, 1, ...) from three region probabilities, at 0.5, or from four class probabilities, by argmax."""
    if probabilities.shape[1] == len(REGIONS):
        return (nest(probabilities) > 0.5).sum(dim=1, keepdim=True, dtype=torch.uint8)
    return probabilities.max(dim=1, keepdim=True).indices.to(torch.uint8)


def activate(logits: torch.Tensor) -> torch.Tensor:
    """Three logits are the regions, under a sigmoid; four are the levels, under a softmax."""
    return logits.float().sigmoid() if logits.shape[1] == len(REGIONS) else logits.float().softmax(dim=1)


def region_probabilities(probabilities: torch.Tensor) -> torch.Tensor:
    """Nested ET, TC and WT probabilities (N, 3, ...) from either kind of output."""
    if probabilities.shape[1] == len(REGIONS):
        return nest(probabilities)
    return probabilities[:, 1:].flip(1).cumsum(dim=1)
