"""UGTST's selection: uncertain slices, one for each cluster."""

from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from custom_components.arguments import Count, checked
from custom_components.selection.clusters import cluster_centres
from custom_components.selection.entropy import entropy_map
from custom_components.selection.selector import Choice, PoolSlice, Selector, Summary


class UGTSTSelector(Selector):
    """For a budget of B, k-means makes B clusters of the 4·B most uncertain slices; the most central ones are taken.

    Args:
        candidate_factor: the candidates for each slice of the budget.
        feature_grid: the side that the deepest maps are averaged down to.
        shared: the keywords of :class:`Selector`.
    """

    features = "deepest"

    @checked
    def __init__(self, *, candidate_factor: Count = 4, feature_grid: Count = 2, **shared: Any) -> None:
        super().__init__(**shared)
        self.candidate_factor, self.feature_grid = candidate_factor, feature_grid

    def _summary_settings(self) -> tuple[int]:
        return (self.feature_grid,)

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        scores = [above_first_peak(entropy) for entropy in entropy_map(probabilities, brain).cpu().numpy()]
        pooled = self._pooled(features, self.feature_grid)
        return {"scores": torch.tensor(scores, dtype=torch.float64), "features": pooled}

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        candidates = ranked[: self.candidate_factor * count]
        points, free = self._stack("features", candidates), np.ones(len(candidates), dtype=bool)
        if count < len(points):
            for distances in cdist(cluster_centres(points, count, self.seed), points):
                free[np.where(free, distances, np.inf).argmin()] = False
        rows = np.sort(np.argsort(free, kind="stable")[:count])  # identical slices make too few clusters
        return super()._choose([candidates[row] for row in rows], earlier, count)


def above_first_peak(entropy: np.ndarray) -> float:
    """The mean of the values beyond the first peak of their histogram of 100 bins, which may be the first bin.

    If nothing lies beyond it, the mean of all.
    """
    counts, edges = np.histogram(entropy.astype(np.float64), bins=100)
    peak = np.argmax(np.diff(counts, append=0) < 0)
    beyond = entropy[entropy > edges[peak + 1]]
    return float((beyond if beyond.size else entropy).mean(dtype=np.float64))
