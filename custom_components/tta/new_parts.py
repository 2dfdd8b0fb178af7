"""Doubting the small, separate parts of a mask that only adaptation finds.

Brightening T1c and learning from it also brings out vessels and the choroid plexus, away from the tumour.
"""

import numpy as np
import torch

from custom_components.imaging.components import components
from custom_components.imaging.specks import without_specks
from custom_components.metrics.confidence import SURE
from custom_components.regions import REGIONS, activate, to_levels, to_regions

_LARGEST_ML = 5.0
#: Just outside the mask, so that the uncertainty map shows the part.
_DOUBTED_LOGIT = -0.1


def doubt_new_parts(logits: torch.Tensor, source_logits: torch.Tensor, voxel_ml: float) -> tuple[torch.Tensor, float]:
    """The logits (1, 3, X, Y, Z) without such parts, and the millilitres whose class that changes.

    A part goes if the source's mask, without its specks, has the region elsewhere but not there, and the part has at
    most 5 ml, is not the region's largest, and has a mean probability below ``SURE``.
    """
    probabilities = activate(source_logits)
    levels = without_specks(to_levels(probabilities)[0, 0].cpu(), probabilities[0], voxel_ml)
    logits, source = logits.clone(), to_regions(levels[None, None])[0].numpy()
    changed = np.zeros(logits.shape[2:], dtype=bool)
    for channel in reversed(range(len(REGIONS))):
        if not source[channel].any():
            continue
        inner = logits[0, : channel + 1]
        parts = components((inner > 0).any(dim=0).numpy(force=True))
        for box, mask in sorted(parts, key=lambda part: np.count_nonzero(part.mask))[:-1]:
            if np.count_nonzero(mask) * voxel_ml > _LARGEST_ML or source[channel][box][mask].any():
                continue
            values, inside = inner[(slice(None), *box)], torch.from_numpy(mask).to(logits.device)
            if values[:, inside].amax(dim=0).sigmoid().mean() < SURE:
                values[:, inside] = values[:, inside].clamp(max=_DOUBTED_LOGIT)
                changed[box] |= mask
    return logits, np.count_nonzero(changed) * voxel_ml
