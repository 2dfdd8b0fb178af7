"""RUGS, region-level uncertainty-guided sample selection: RUA shortlists slices and UGCS picks among them."""

import heapq
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from custom_components.errors import InputError
from custom_components.selection.entropy import entropy_map
from custom_components.selection.rua import RUA
from custom_components.selection.selector import Choice, PoolSlice, Selector, Summary
from custom_components.selection.settings import budget_count, check_number
from custom_components.selection.ugcs import Pick, ugcs


class RUGSSelector(Selector):
    """For a budget of M slices, the 5·M highest :class:`RUA` scores are the candidates, and :func:`ugcs` picks M.

    Once enough slices have been scored to fill the candidates of the largest possible pool, a slice whose
    :meth:`RUA.ceiling` is below them all skips SLIC. Its summary then holds that ceiling, and ``scored`` is False.

    A choice's score is RUA's. Its facts are ``uncertainty`` (that score), ``regions`` and ``regions_counted`` (see
    :class:`RegionMap`), and ``distance`` to the nearest slice chosen before it. The very first choice has no
    distance, nor has any when the budget takes every slice: those are ranked by score.

    Args:
        alpha, rescale_scores: see :func:`ugcs`.
        candidate_factor: the candidates for each slice of the budget.
        feature_grid: the side that the deepest maps are averaged down to. The authors' release keeps all 14.
        segments, compactness, min_fraction, min_regions: see :class:`RUA`.
        shared: the keywords of :class:`Selector`.
    """

    def __init__(
        self,
        *,
        alpha: float = 0.5,
        rescale_scores: bool = True,
        candidate_factor: int = 5,
        feature_grid: int = 2,
        segments: int = RUA.segments,
        compactness: float = RUA.compactness,
        min_fraction: float = RUA.min_fraction,
        min_regions: int | None = RUA.min_regions,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        check_number("alpha", alpha, 0, 1)
        check_number("candidate_factor", candidate_factor, 1, whole=True)
        check_number("feature_grid", feature_grid, 1, whole=True)
        if not isinstance(rescale_scores, bool):
            raise InputError(f"rescale_scores is {rescale_scores!r}; give True or False")
        self.alpha = alpha
        self.rescale_scores = rescale_scores
        self.candidate_factor = candidate_factor
        self.feature_grid = feature_grid
        self.rua = RUA(self.spacing, segments, compactness, min_fraction, min_regions)
        self._scores: list[float] = []

    def add(self, case: str, summary: Summary) -> None:
        super().add(case, summary)
        scored = summary["scored"].tolist()
        self._scores += [
            entry.score for entry in self._slices_of(case) if scored[entry.row] and not self._is_labelled(entry)
        ]

    def _entry_score(self) -> float:
        """A score that every candidate will reach, whatever cases are still to come."""
        if self.max_pool_size is None and not isinstance(self.budget, int):
            return 0.0
        candidates = self.candidate_factor * budget_count(self.budget, self.max_pool_size or 0)
        return heapq.nlargest(candidates, self._scores)[-1] if 0 < candidates <= len(self._scores) else 0.0

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        entry_score = self._entry_score()

        def score(entropy: np.ndarray, mask: np.ndarray) -> tuple[float, bool, int, int]:
            if entry_score and (ceiling := self.rua.ceiling(entropy)) < entry_score:
                return ceiling, False, 0, 0
            regions = self.rua.aggregate(entropy, mask)
            return regions.score, True, regions.regions, regions.regions_counted

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            rows = list(threads.map(score, entropy_map(probabilities, brain).cpu().numpy(), brain.cpu().numpy()))
        table = torch.tensor(rows, dtype=torch.float64).reshape(-1, 4)
        return {
            "scores": table[:, 0].clone(),
            "scored": table[:, 1].bool(),
            "regions": table[:, 2].long(),
            "regions_counted": table[:, 3].long(),
            "features": adaptive_avg_pool2d(features.float(), self.feature_grid).flatten(1).cpu(),
        }

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        candidates = ranked[: self.candidate_factor * count]
        for entry in candidates:
            if not self._look_up("scored", entry):
                raise InputError(
                    f"slice {entry.slice} of {entry.case} was skipped under another budget, max_pool_size or set of "
                    "cases, and may now be a candidate; observe the cases again"
                )
        if count == len(ranked):
            picks = [Pick(row, None) for row in range(count)]
        else:
            scores = torch.tensor([entry.score for entry in candidates], dtype=torch.float64)
            chosen = self._features(earlier) if earlier else None
            picks = ugcs(self._features(candidates), scores, count, chosen, self.alpha, self.rescale_scores)
        return [self._explain(candidates[row], distance) for row, distance in picks]

    def _look_up(self, name: str, entry: PoolSlice) -> Tensor:
        return self.summaries[entry.case][name][entry.row]

    def _features(self, entries: list[PoolSlice]) -> Tensor:
        return torch.stack([self._look_up("features", entry) for entry in entries])

    def _explain(self, entry: PoolSlice, distance: float | None) -> Choice:
        facts = {"uncertainty": entry.score}
        facts |= {name: int(self._look_up(name, entry)) for name in ("regions", "regions_counted")}
        if distance is not None:
            facts["distance"] = distance
        return Choice(entry.case, entry.slice, entry.score, facts)
