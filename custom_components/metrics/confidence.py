"""How good a mask probably is, and where it is in doubt, without a label."""

from statistics import fmean
from typing import NamedTuple

import torch

from custom_components.regions import REGIONS, region_probabilities

#: A case is marked for review if its estimate is below the first, or that of one of its regions below the second.
REVIEW_BELOW, REVIEW_REGION_BELOW = 0.75, 0.5
#: The probability from which a model counts as sure. Models trained on slices, 2-D or 3-D, give softer outputs.
SURE, SURE_AFTER_SLICES, SURE_IN_2D = 0.97, 0.92, 0.9
_EMPTY_REGION = 0.3
_HALF_SIZE_ML = 2.0


class Reliability(NamedTuple):
    """Estimates of one case's Dice, between 0 and 1: by region, and their mean."""

    regions: dict[str, float]
    overall: float

    @property
    def needs_review(self) -> bool:
        return self.overall < REVIEW_BELOW or min(self.regions.values()) < REVIEW_REGION_BELOW


def estimate_reliability(
    probabilities: torch.Tensor, voxel_ml: float, second_opinion: torch.Tensor | None = None, sure: float = SURE
) -> Reliability:
    """Estimate a case's Dice from its probabilities (1, C, ...), of regions or of levels.

    Two signs count for each region: the Dice between a cautious mask (p > ``sure``) and a generous one
    (p > 1 − ``sure``), and its size, since small regions score worse. A third, if there is a ``second_opinion``
    (levels, shaped like one channel), is the Dice with that. The weights were fitted on source-domain cases under
    simulated shifts.

    An empty region is as often missed as absent, and gets 0.3. Finding no tumour at all gets 0.
    """
    estimates: dict[str, float] = {}
    for (name, level), region in zip(REGIONS.items(), region_probabilities(probabilities)[0], strict=True):
        cautious, mask, generous = (region > threshold for threshold in (sure, 0.5, 1 - sure))
        if not (volume := int(mask.count_nonzero()) * voxel_ml):
            continue
        sharpness, size = _dice(cautious, generous), volume / (volume + _HALF_SIZE_ML)
        if second_opinion is None:
            estimate = -0.30 + 1.02 * sharpness + 0.31 * size
        else:
            agreement = _dice(mask, second_opinion.reshape(mask.shape) >= level)
            estimate = -0.73 + 0.55 * sharpness + 0.27 * size + 0.91 * agreement
        estimates[name] = min(max(estimate, 0.0), 1.0)
    empty = _EMPTY_REGION if estimates else 0.0
    regions = {name: estimates.get(name, empty) for name in REGIONS}
    return Reliability(regions, fmean(regions.values()))


def uncertainty_map(probabilities: torch.Tensor) -> torch.Tensor:
    """4·p·(1 − p) of the region most in doubt at each voxel: (N, C, ...) to (N, 1, ...), from 0 (sure) to 1."""
    regions = region_probabilities(probabilities)
    return (4 * regions * (1 - regions)).amax(dim=1, keepdim=True).clamp_(0, 1)


def _dice(first: torch.Tensor, second: torch.Tensor) -> float:
    return 2 * int((first & second).count_nonzero()) / int(first.count_nonzero() + second.count_nonzero())
