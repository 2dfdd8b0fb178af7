"""Cases as sequences that read an item only when it is indexed, so that memory does not grow with the cohort."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from custom_components.cases import Case
from custom_components.cases.loading import load_cases

_Item = TypeVar("_Item")


class Learnable(Generic[_Item]):
    """``pick`` of each case after ``transform``, or None for one that is refused or flagged.

    Attributes:
        refusals: the reasons, for the refused cases read so far.
    """

    def __init__(
        self, cases: Sequence[Case], transform: Callable[[Any], Any], pick: Callable[[dict[str, Any]], _Item]
    ) -> None:
        self.cases, self.transform, self.pick = cases, transform, pick
        self.refusals: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> _Item | None:
        (data,) = load_cases([self.cases[index]], self.transform)
        if "refusal" in data:
            self.refusals[data["case"].name] = data["refusal"]
            return None
        return None if data["scan"].flags else self.pick(data)
