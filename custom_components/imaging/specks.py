"""Removing the small, separate parts of a mask that the model itself doubts."""

import numpy as np
import torch

from custom_components.imaging.components import Component, components
from custom_components.regions import REGIONS, region_probabilities

_SPECK_ML = 2.0
#: A part is confident if its mean probability reaches the first. The second spares a sure centre with a soft edge.
_SURE_MEAN, _SURE_PEAK = 0.9, 0.9998


def without_specks(levels: torch.Tensor, probabilities: torch.Tensor, voxel_ml: float) -> torch.Tensor:
    """Levels (X, Y, Z) on the CPU, cleaned by the probabilities (C, X, Y, Z) that they were made from.

    A speck is a connected part of a region that has at most 2 ml and is not the region's largest. It stays if the model
    is confident of it, or of an inner region within it. Otherwise it gets the next lower level: stray whole tumour
    becomes background, and stray core oedema.
    """
    cleaned = levels.numpy().copy()
    for level in sorted(REGIONS.values()):
        parts = sorted(components(cleaned >= level), key=lambda part: np.count_nonzero(part.mask))
        for part in parts[:-1]:
            is_small = np.count_nonzero(part.mask) * voxel_ml <= _SPECK_ML
            if is_small and not _is_confident(part, level, cleaned, probabilities):
                cleaned[part.box][part.mask] = level - 1
    return torch.from_numpy(cleaned)


def _is_confident(part: Component, level: int, levels: np.ndarray, probabilities: torch.Tensor) -> bool:
    regions = region_probabilities(probabilities[(None, slice(None), *part.box)])[0].numpy(force=True)
    for region, own_level in zip(regions, REGIONS.values(), strict=True):
        values = region[part.mask & (levels[part.box] >= own_level)]
        if own_level >= level and values.size and (values.mean() >= _SURE_MEAN or values.max() >= _SURE_PEAK):
            return True
    return False
