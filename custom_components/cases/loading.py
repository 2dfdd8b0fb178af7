"""Running a transform over cases, one ahead of the caller."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from custom_components.cases.case import Case
from custom_components.errors import CaseRefusedError, find_cause, is_out_of_memory
from custom_components.runtime import one_ahead


def load_cases(cases: Sequence[Case], transform: Callable[[Any], Any]) -> Iterator[dict[str, Any]]:
    """``transform({"case": case})`` for each case in order, or ``{"case", "refusal"}`` for one that is refused."""

    def load(case: Case) -> dict[str, Any]:
        try:
            return transform({"case": case})
        except Exception as error:
            if refusal := find_cause(error, CaseRefusedError):
                return {"case": case, "refusal": str(refusal)}
            if is_out_of_memory(error):
                return {"case": case, "refusal": "there is not enough memory to read it; free some, or resample it"}
            raise

    return one_ahead(map(load, cases))
