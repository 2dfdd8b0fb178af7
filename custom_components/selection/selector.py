"""The interface that every selector shares: cases stream in, a ranked list of slices comes out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from custom_components.arguments import Natural, Range, checked
from custom_components.errors import CaseRefusedError, InputError
from custom_components.runtime import release_freed_memory
from custom_components.selection.budget import Budget, budget_count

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

    A method implements ``_summarise``, and ``_choose`` unless it takes the highest scores. To resume a run or to
    merge shards, save the summaries that ``observe`` returns and hand them to :meth:`add` of a selector with the same
    settings.

    Args:
        budget: a fraction of the pool (all slices observed, ``labelled`` ones included), a count, or ``"all"``.
        seed: for the methods that draw at random.
        labelled: the (case, slice) pairs of earlier rounds. They are never chosen again, cost nothing of the budget,
            and count as chosen where a method spreads its choices, provided that their cases are observed.
        max_pool_size: an upper bound on the number of slices in all cases, of all shards. It lets a method skip
            work, and never changes the choices.
        spacing: the side of a pixel of the probability maps, in mm.
    """

    #: Which of a network's ``Features`` the method wants to observe.
    features = "deepest"

    @checked
    def __init__(
        self,
        budget: Budget = 0.05,
        seed: Natural = 0,
        labelled: Iterable[tuple[str, int]] = (),
        max_pool_size: Natural | None = None,
        spacing: Annotated[float, Range(0.01)] = 1.0,
    ) -> None:
        budget_count(budget, 0)
        self.budget = budget
        self.seed = seed
        self.labelled = frozenset((case, int(index)) for case, index in labelled)
        self.max_pool_size = max_pool_size
        self.spacing = spacing
        self.summaries: dict[str, Summary] = {}

    @property
    def pool_size(self) -> int:
        """The number of slices taken in so far."""
        return sum(len(summary["slices"]) for summary in self.summaries.values())

    def observe(
        self, case: str, slices: Sequence[int] | Tensor, probabilities: Tensor, features: Tensor, brain: Tensor
    ) -> Summary:
        """Take in a case's S brain-holding slices, on any device, and return the summary that is kept of them.

        Args:
            case: the case's name.
            slices: S distinct indices, which the choices quote.
            probabilities: (S, K, H, W), after the softmax. H and W may differ between cases.
            features: (S, D, h, w), the network's maps of the kind that ``features`` names.
            brain: (S, H, W), non-zero inside the brain.
        """
        indices = torch.as_tensor(slices).to("cpu", torch.int64, copy=True)
        _check_case(case, indices, probabilities, features, brain)
        with torch.no_grad():
            summary = self._summarise(case, indices, probabilities, features, brain.bool())
        summary = {"slices": indices, **summary}
        self.add(case, summary)
        release_freed_memory()
        return summary

    def add(self, case: str, summary: Summary) -> None:
        """Take in a case by a summary that :meth:`observe` returned, in this process or another."""
        if case in self.summaries:
            raise InputError(f"{case} is already in the pool")
        self.summaries[case] = summary

    def select(self) -> list[Choice]:
        """The slices to annotate, most useful first. Ties go by case name, then slice. It changes no state."""
        pool = [entry for case in self.summaries for entry in self._slices_of(case)]
        pool.sort(key=lambda entry: (-entry.score, entry.case, entry.slice))
        earlier = [entry for entry in pool if self._is_labelled(entry)]
        unlabelled = [entry for entry in pool if not self._is_labelled(entry)]
        count = min(budget_count(self.budget, len(pool)), len(unlabelled))
        return self._choose(unlabelled, earlier, count) if count else []

    def _slices_of(self, case: str) -> list[PoolSlice]:
        summary = self.summaries[case]
        rows = enumerate(zip(summary["slices"].tolist(), summary["scores"].tolist(), strict=True))
        return [PoolSlice(case, index, score, row) for row, (index, score) in rows]

    def _is_labelled(self, entry: PoolSlice) -> bool:
        return (entry.case, entry.slice) in self.labelled

    @abstractmethod
    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        """Reduce a case to ``scores``, (S,), and whatever else ``_choose`` needs."""

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        """Choose ``count`` ≥ 1 of ``ranked``, the unlabelled slices by falling score."""
        return [Choice(entry.case, entry.slice, entry.score) for entry in ranked[:count]]

    @staticmethod
    def _pooled(features: Tensor, side: int) -> Tensor:
        """Each slice's maps averaged down to ``side`` × ``side``, as one row."""
        return adaptive_avg_pool2d(features.float(), side).flatten(1).cpu()

    def _stack(self, name: str, entries: Iterable[PoolSlice]) -> Tensor:
        return torch.stack([self.summaries[entry.case][name][entry.row] for entry in entries])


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
