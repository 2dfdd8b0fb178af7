"""The interface that every selector shares: cases stream in, a ranked list of slices comes out."""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from custom_components.arguments import Natural, Range, checked
from custom_components.errors import CaseRefusedError, InputError
from custom_components.runtime import release_freed_memory
from custom_components.selection.budget import Budget, budget_count
from custom_components.selection.doubt import measure_doubt, sureness
from custom_components.selection.spread import closeness

Summary = dict[str, Tensor]
"""All that a selector keeps of a case: CPU tensors with a row for each slice, ``slices`` and ``scores`` among them."""


@dataclass(frozen=True)
class Choice:
    """A slice to annotate, with the method's score for it and the named numbers that explain the choice."""

    case: str
    slice: int
    score: float
    facts: dict[str, float] = field(default_factory=dict)


class PoolSlice(NamedTuple):
    """A slice of the pool, and where to find its row of its case's summary."""

    case: str
    slice: int
    score: float
    row: int


class Selector(ABC):
    """Call :meth:`observe` once for each case, in any order, then :meth:`select`.

    A method implements ``_summarise``, and ``_choose`` unless it takes the highest scores. The summaries that
    ``observe`` returns depend on no other case and no earlier round. Save them, and hand them to :meth:`add` of any
    selector with the same :attr:`key`.

    Args:
        budget: a fraction of the pool (all slices observed, ``labelled`` ones included), a count, or ``"all"``. None
            takes one slice from each of up to 24 cases: those with the fewest slices first, then the least sure.
        seed: for the methods that draw at random.
        labelled: the (case, slice) pairs of earlier rounds. They are never chosen again and cost nothing of the
            budget. Cases without any are served first, and slices near them are taken only when no other is left.
        spacing: the side of a pixel of the probability maps, in mm.
    """

    #: Which of a network's ``Features`` the method wants to observe, if any.
    features: str | None = None

    @checked
    def __init__(
        self,
        budget: Budget = 0.05,
        seed: Natural = 0,
        labelled: Iterable[tuple[str, int]] = (),
        spacing: Annotated[float, Range(0.01)] = 1.0,
    ) -> None:
        budget_count(budget, 0)
        self.budget = budget
        self.seed = seed
        self.labelled = frozenset((case, int(index)) for case, index in labelled)
        self.spacing = spacing
        self.summaries: dict[str, Summary] = {}

    @property
    def key(self) -> str:
        """Equal for selectors that can share the summaries of one model's predictions."""
        settings = type(self).__name__, self.features, float(self.spacing), self._summary_settings()
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    @property
    def pool_size(self) -> int:
        """The number of slices taken in so far."""
        return sum(len(summary["slices"]) for summary in self.summaries.values())

    def observe(
        self, case: str, slices: Sequence[int] | Tensor, probabilities: Tensor, features: Tensor | None, brain: Tensor
    ) -> Summary:
        """Take in a case's S brain-holding slices, on any device, and return the summary that is kept of them.

        Args:
            case: the case's name.
            slices: S distinct indices, which the choices quote.
            probabilities: (S, K, H, W), after the softmax. H and W may differ between cases.
            features: (S, D, h, w), the network's maps of the kind that ``features`` names, or None if it is None.
            brain: (S, H, W), non-zero inside the brain.
        """
        indices = torch.as_tensor(slices).to("cpu", torch.int64, copy=True)
        if features is None:
            if self.features:
                raise InputError(f"{case}: {type(self).__name__} needs the network's {self.features} features")
            features = torch.zeros(len(indices), 0, 1, 1)
        _check_case(case, indices, probabilities, features, brain)
        with torch.no_grad():
            summary = {"slices": indices, **measure_doubt(probabilities, brain.bool())}
            summary["scores"] = summary["doubt"] * self.spacing**2
            summary |= self._summarise(case, indices, probabilities, features, brain.bool())
        self.add(case, summary)
        release_freed_memory()
        return summary

    def add(self, case: str, summary: Summary) -> None:
        """Take in a case by a summary that :meth:`observe` returned, in this process or another."""
        if case in self.summaries:
            raise InputError(f"{case} is already in the pool")
        self.summaries[case] = summary

    @checked
    def select(self, count: Natural | None = None) -> list[Choice]:
        """The slices to annotate, most useful first. Ties go by case name, then slice. It changes no state.

        ``count`` is the number of new slices, in place of the budget's.
        """
        pool = _ranked(entry for case in self.summaries for entry in self._slices_of(case))
        taken = [entry for entry in pool if (entry.case, entry.slice) in self.labelled]
        free = [entry for entry in pool if (entry.case, entry.slice) not in self.labelled]
        if count is None:
            count = budget_count(self.budget, len(pool), len({entry.case for entry in self._farthest(free, taken)}))
        count = min(count, len(free))
        if self.budget is not None and not taken:
            return self._choose(free, [], count) if count else []

        earlier, choices = list(taken), list[Choice]()
        places = {(entry.case, entry.slice): entry for entry in free}

        def take(candidates: list[PoolSlice], most: int) -> None:
            if number := min(most, count - len(choices), len(candidates)):
                chosen = self._choose(candidates, taken, number)
                choices.extend(chosen)
                taken.extend(places.pop((choice.case, choice.slice)) for choice in chosen)

        if self.budget is None:
            while len(choices) < count:
                for candidates in self._by_need(self._farthest(list(places.values()), taken), taken):
                    take(candidates, 1)
            return choices

        served = {entry.case for entry in earlier}
        new_cases = self._by_need([entry for entry in free if entry.case not in served], [])
        for candidates in new_cases:
            take(candidates, 1)
        to_catch_up = len(new_cases) * (round(len(earlier) / len(served)) - 1)
        take([entry for entry in places.values() if entry.case not in served], to_catch_up)
        while len(choices) < count:
            take(self._farthest(list(places.values()), earlier), count)
        return choices

    def _farthest(self, free: list[PoolSlice], taken: list[PoolSlice]) -> list[PoolSlice]:
        """Those of ``free`` that have the lowest :func:`closeness` to their own case's ``taken``."""
        indices = {case: {entry.slice for entry in entries} for case, entries in _by_case(taken).items()}
        sizes = {case: len(summary["slices"]) for case, summary in self.summaries.items()}
        grades = [closeness(entry.slice, indices.get(entry.case, ()), sizes[entry.case]) for entry in free]
        lowest = min(grades, default=0)
        return [entry for entry, grade in zip(free, grades, strict=True) if grade == lowest]

    def _by_need(self, free: list[PoolSlice], taken: list[PoolSlice]) -> list[list[PoolSlice]]:
        """``free`` by case: first the cases with the fewest ``taken``, and among those the least sure."""
        groups, had = _by_case(free), _by_case(taken)
        order = sorted(groups, key=lambda case: (len(had[case]), sureness(self.summaries[case]["extents"]), case))
        return [groups[case] for case in order]

    def _slices_of(self, case: str) -> list[PoolSlice]:
        summary = self.summaries[case]
        rows = enumerate(zip(summary["slices"].tolist(), summary["scores"].tolist(), strict=True))
        return [PoolSlice(case, index, score, row) for row, (index, score) in rows]

    def _summary_settings(self) -> tuple[Any, ...]:
        """The method's own settings that a summary depends on."""
        return ()

    @abstractmethod
    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        """Reduce a case to ``scores``, (S,), and whatever else ``_choose`` needs. The default score is the doubt."""

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        """Choose ``count`` ≥ 1 of ``ranked``, the unlabelled slices by falling score."""
        return [Choice(entry.case, entry.slice, entry.score) for entry in ranked[:count]]

    @staticmethod
    def _pooled(features: Tensor, side: int) -> Tensor:
        """Each slice's maps averaged down to ``side`` × ``side``, as one row."""
        return adaptive_avg_pool2d(features.float(), side).flatten(1).cpu()

    def _stack(self, name: str, entries: Iterable[PoolSlice]) -> Tensor:
        return torch.stack([self.summaries[entry.case][name][entry.row] for entry in entries])


def _ranked(entries: Iterable[PoolSlice]) -> list[PoolSlice]:
    return sorted(entries, key=lambda entry: (-entry.score, entry.case, entry.slice))


def _by_case(entries: Iterable[PoolSlice]) -> dict[str, list[PoolSlice]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.case].append(entry)
    return groups


def _check_case(case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> None:
    shapes = [tuple(tensor.shape) for tensor in (slices, probabilities, features, brain)]
    if (
        [len(shape) for shape in shapes] != [1, 4, 4, 3]
        or len({shape[0] for shape in shapes}) != 1
        or probabilities.shape[2:] != brain.shape[1:]
    ):
        raise InputError(
            f"{case}: expected slices (S,), probabilities (S, K, H, W), features (S, D, h, w) and brain (S, H, W); "
            f"found {', '.join(map(str, shapes))}"
        )
    if len(slices.unique()) != len(slices):
        raise InputError(f"{case}: a slice index is repeated")
    if len(slices) == 0:
        return
    low, high = probabilities.amin().item(), probabilities.amax().item()
    if not (low >= 0 and high <= 1.001):
        raise CaseRefusedError(f"{case}: expected probabilities from 0 to 1; found values from {low:g} to {high:g}")
    if not features.sum(dtype=torch.float32).isfinite():
        raise CaseRefusedError(f"{case}: the network's features are not all finite")
