"""Running a transform over cases, one ahead of the caller."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from custom_components.cases.case import Case
from custom_components.errors import CaseRefusedError, InputError, find_cause, is_out_of_memory
from custom_components.runtime import one_ahead

logger = logging.getLogger(__name__)


def load_cases(cases: Sequence[Case], transform: Callable[[Any], Any]) -> Iterator[dict[str, Any]]:
    """``transform({"case": case})`` for each case in order, or ``{"case", "refusal"}`` for one that fails.

    Only an error in the settings ends the run. Where the cause may not be the case's own, such as a lack of memory,
    ``"retry"`` is True as well.
    """

    def load(case: Case) -> dict[str, Any]:
        try:
            return transform({"case": case})
        except Exception as error:
            if refusal := find_cause(error, CaseRefusedError):
                return {"case": case, "refusal": str(refusal)}
            if find_cause(error, InputError):
                raise
            logger.debug("%s failed", case.name, exc_info=True)
            return {"case": case, "refusal": _describe(error), "retry": True}

    return one_ahead(map(load, cases))


def _describe(error: BaseException) -> str:
    if is_out_of_memory(error):
        return "there is not enough memory to read it; free some, or resample it"
    while error.__cause__:
        error = error.__cause__
    return f"reading it failed with {type(error).__name__}: {' '.join(str(error).split())[:300]}"
