"""RUGS, region-level uncertainty-guided sample selection: RUA shortlists slices and UGCS picks among them."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from custom_components.arguments import Count, Fraction, Range, checked
from custom_components.errors import InputError
from custom_components.selection.entropy import entropy_map
from custom_components.selection.rua import RUA
from custom_components.selection.selector import Choice, PoolSlice, Selector, Summary
from custom_components.selection.ugcs import Pick, ugcs


class RUASelector(Selector):
    """Takes the highest :class:`RUA` scores.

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

    def _summary_settings(self) -> tuple[Any, ...]:
        return (self.rua,)

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        def score(entropy: np.ndarray, mask: np.ndarray) -> tuple[float, int, int]:
            regions = self.rua.aggregate(entropy, mask)
            return regions.score, regions.regions, regions.regions_counted

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            rows = list(threads.map(score, entropy_map(probabilities, brain).cpu().numpy(), brain.cpu().numpy()))
        table = torch.tensor(rows, dtype=torch.float64).reshape(-1, 3)
        return {"scores": table[:, 0].clone(), "regions": table[:, 1].long(), "regions_counted": table[:, 2].long()}

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        candidates = ranked[: self.candidate_factor * count]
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

    With a budget of None, where each case gives one slice, it takes the slice with the most doubt (in mm², see
    :func:`measure_doubt`). That needs neither superpixels nor features, and the choices have no facts.

    A choice's facts include the ``distance`` to the nearest slice chosen before it. The very first choice has none,
    nor has any when the budget takes every candidate: those are ranked by score.

    Args:
        alpha, rescale_scores: see :func:`ugcs`.
        candidate_factor: the candidates for each slice of the budget.
        feature_grid: the side that the deepest maps are averaged down to. The authors' release keeps all 14.
        shared: the keywords of :class:`RUASelector`.
    """

    #: Whether a budget of None goes by doubt.
    _prefers_doubt = True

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
        self._by_doubt = self._prefers_doubt and self.budget is None
        self.features = None if self._by_doubt else "deepest"

    def _summary_settings(self) -> tuple[Any, ...]:
        return () if self._by_doubt else (self.rua, self.feature_grid)

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        if self._by_doubt:
            return {}
        pooled = self._pooled(features, self.feature_grid)
        return super()._summarise(case, slices, probabilities, features, brain) | {"features": pooled}

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        if self._by_doubt:
            return Selector._choose(self, ranked, earlier, count)
        return super()._choose(ranked, earlier, count)

    def _pick(self, candidates: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Pick]:
        if count == len(candidates):
            return super()._pick(candidates, earlier, count)
        scores = torch.tensor([entry.score for entry in candidates], dtype=torch.float64)
        chosen = self._stack("features", earlier) if earlier else None
        return ugcs(self._stack("features", candidates), scores, count, chosen, self.alpha, self.rescale_scores)


class PaperRUGSSelector(RUGSSelector):
    """RUGS as published, where a candidate's score weighs as much as its distance."""

    _prefers_doubt = False

    def __init__(self, *, alpha: float = 0.5, **shared: Any) -> None:
        super().__init__(alpha=alpha, **shared)
