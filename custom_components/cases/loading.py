"""Running a transform over cases, one ahead of the caller."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from custom_components.cases.case import Case
from custom_components.errors import CaseRefusedError, find_cause


def load_cases(cases: Sequence[Case], transform: Callable[[Any], Any]) -> Iterator[dict[str, Any]]:
    """``transform({"case": case})`` for each case in order, or ``{"case", "refusal"}`` for one that is refused."""

    def load(case: Case) -> dict[str, Any]:
        try:
            return transform({"case": case})
        except Exception as error:
            if refusal := find_cause(error, CaseRefusedError):
                return {"case": case, "refusal": str(refusal)}
            raise

    with ThreadPoolExecutor(1) as pool:
        pending = [pool.submit(load, case) for case in cases[:1]]
        for index in range(len(cases)):
            pending += [pool.submit(load, case) for case in cases[index + 1 : index + 2]]
            yield pending.pop(0).result()
