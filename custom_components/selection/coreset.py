"""Core-set selection, in its greedy form."""

import torch
from torch import Tensor

from custom_components.selection.random import RandomSelector
from custom_components.selection.selector import Choice, PoolSlice, Summary
from custom_components.selection.ugcs import ugcs


class CoresetSelector(RandomSelector):
    """Takes, again and again, the slice that is farthest from those chosen, in the mean of the deepest maps.

    With nothing labelled, the seed draws the first. A choice's score is that distance, and 0 for the first.
    """

    features = "deepest"

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        draws = super()._summarise(case, slices, probabilities, features, brain)
        return draws | {"features": self._pooled(features, 1)}

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        chosen = self._stack("features", earlier) if earlier else None
        picks = ugcs(self._stack("features", ranked), torch.zeros(len(ranked)), count, chosen, alpha=1)
        return [Choice(ranked[row].case, ranked[row].slice, distance or 0.0) for row, distance in picks]
