"""RUGS, region-level uncertainty-guided sample selection: RUA shortlists slices and UGCS picks among them."""

import heapq
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from custom_components.arguments import Count, Fraction, Range, checked
from custom_components.errors import InputError
from custom_components.selection.budget import budget_count
from custom_components.selection.entropy import entropy_map
from custom_components.selection.rua import RUA
from custom_components.selection.selector import Choice, PoolSlice, Selector, Summary
from custom_components.selection.ugcs import Pick, ugcs


class RUASelector(Selector):
    """Takes the highest :class:`RUA` scores.

    Once enough slices have been scored to fill the candidates of the largest possible pool, a slice whose
    :meth:`RUA.ceiling` is below them all skips SLIC. Its summary then holds that ceiling, and ``scored`` is False.

    A choice's facts are ``uncertainty`` (its score), ``regions`` and ``regions_counted`` (see :class:`RegionMap`).

    Args:
        segments, compactness, min_fraction, min_regions: see :class:`RUA`.
        shared: the keywords of :class:`Selector`.
    """

    candidate_factor = 1

    @checked
    def __init__(
        self,
        *,
        segments: Annotated[int, Range(2)] = RUA.segments,
        compactness: Annotated[float, Range(1e-6)] = RUA.compactness,
        min_fraction: Fraction = RUA.min_fraction,
        min_regions: Count | None = RUA.min_regions,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        if min_regions and min_regions > segments:
            raise InputError(f"min_regions is {min_regions}, but there are only {segments} segments")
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
        }

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        candidates = ranked[: self.candidate_factor * count]
        for entry, scored in zip(candidates, self._stack("scored", candidates), strict=True):
            if not scored:
                raise InputError(
                    f"slice {entry.slice} of {entry.case} was skipped under another budget, max_pool_size or set of "
                    "cases, and may now be a candidate; observe the cases again"
                )
        picks = self._pick(candidates, earlier, count)
        return [self._explain(candidates[row], distance) for row, distance in picks]

    def _pick(self, candidates: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Pick]:
        return [Pick(row, None) for row in range(count)]

    def _explain(self, entry: PoolSlice, distance: float | None) -> Choice:
        facts = {"uncertainty": entry.score}
        facts |= {name: int(self._stack(name, [entry])) for name in ("regions", "regions_counted")}
        if distance is not None:
            facts["distance"] = distance
        return Choice(entry.case, entry.slice, entry.score, facts)


class RUGSSelector(RUASelector):
    """For a budget of M slices, the 5·M highest :class:`RUA` scores are the candidates, and :func:`ugcs` picks M.

    By default it picks by distance alone: the candidates are all uncertain already.

    A choice's facts include the ``distance`` to the nearest slice chosen before it. The very first choice has none,
    nor has any when the budget takes every candidate: those are ranked by score.

    Args:
        alpha, rescale_scores: see :func:`ugcs`.
        candidate_factor: the candidates for each slice of the budget.
        feature_grid: the side that the deepest maps are averaged down to. The authors' release keeps all 14.
        shared: the keywords of :class:`RUASelector`.
    """

    @checked
    def __init__(
        self,
        *,
        alpha: Fraction = 1.0,
        rescale_scores: bool = True,
        candidate_factor: Count = 5,
        feature_grid: Count = 2,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.alpha, self.rescale_scores = alpha, rescale_scores
        self.candidate_factor, self.feature_grid = candidate_factor, feature_grid

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        pooled = self._pooled(features, self.feature_grid)
        return super()._summarise(case, slices, probabilities, features, brain) | {"features": pooled}

    def _pick(self, candidates: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Pick]:
        if count == len(candidates):
            return super()._pick(candidates, earlier, count)
        scores = torch.tensor([entry.score for entry in candidates], dtype=torch.float64)
        chosen = self._stack("features", earlier) if earlier else None
        return ugcs(self._stack("features", candidates), scores, count, chosen, self.alpha, self.rescale_scores)


class PaperRUGSSelector(RUGSSelector):
    """RUGS as published, where a candidate's score weighs as much as its distance."""

    def __init__(self, *, alpha: float = 0.5, **shared: Any) -> None:
        super().__init__(alpha=alpha, **shared)
