"""Telling that adaptation has wrecked a mask, from the source model's mask alone."""

import torch

from custom_components.regions import REGIONS

_NAMES = {"ET": "enhancing tumour", "TC": "tumour core", "WT": "whole tumour"}
#: A smaller region may come or go with any change of the weights.
_TELLING_ML = 5.0
_LEAST_KEPT = {"ET": 0.2, "TC": 0.2, "WT": 0.4}
_MOST_TAKEN, _TELLING_OEDEMA_ML = 0.8, 30.0
_MOST_GROWTH, _TELLING_GROWTH_ML = 3.0, 50.0


def find_collapse(levels: torch.Tensor, source_levels: torch.Tensor, voxel_ml: float) -> str:
    """What is wrong with the delivered ``levels``, given the source model's; empty if nothing is.

    A mask has collapsed if it has lost most of a region, or spread far beyond the source's tumour. A core or an
    enhancing part that grows within the tumour is what adaptation is for, and counts only if it floods a large
    oedema.

    >>> source = torch.full((20, 20, 20), 3)
    >>> find_collapse(source.clamp(max=2), source, voxel_ml=0.001)
    "adaptation lost 100% of the source model's 8 ml of enhancing tumour"
    """
    for region, level in reversed(REGIONS.items()):
        before = source_levels >= level
        count, kept = int(before.count_nonzero()), int((before & (levels >= level)).count_nonzero())
        if count * voxel_ml >= _TELLING_ML and kept < _LEAST_KEPT[region] * count:
            lost = 1 - kept / count
            return f"adaptation lost {lost:.0%} of the source model's {count * voxel_ml:.0f} ml of {_NAMES[region]}"
    oedema = source_levels == 1
    count, taken = int(oedema.count_nonzero()), int((oedema & (levels > 1)).count_nonzero())
    if count * voxel_ml >= _TELLING_OEDEMA_ML and taken > _MOST_TAKEN * count:
        return f"adaptation made core of {taken / count:.0%} of the source model's {count * voxel_ml:.0f} ml of oedema"
    before_ml, after_ml = (int(mask.count_nonzero()) * voxel_ml for mask in (source_levels, levels))
    if after_ml > _MOST_GROWTH * before_ml + _TELLING_GROWTH_ML:
        return f"adaptation grew the whole tumour from the source model's {before_ml:.0f} ml to {after_ml:.0f} ml"
    return ""
