"""The rows of ``cases.csv`` and of the report, from a site's records."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from custom_components.cases import Case
from custom_components.regions import REGIONS

VOLUMES = tuple(f"{region.lower()}_ml" for region in REGIONS)
CHANGES = tuple(f"{region.lower()}_change_ml" for region in REGIONS)
ESTIMATES = tuple(f"{region.lower()}_reliability" for region in REGIONS)
COLUMNS = (
    *("case", "status", "message", *VOLUMES, "reliability", "seconds", "review", *ESTIMATES),
    *("model", "patient", "visit", *CHANGES, "lesions"),
)
#: Sessions that have a name in place of a number, in their order.
_STAGES = ("pre|preop|baseline|initial|diagnosis", "intraop", "post|postop", "followup|fu", "recurrence|progression")


def case_rows(
    records: Sequence[Mapping[str, Any]], cases: Sequence[Case], refusals: Mapping[str, str]
) -> list[dict[str, Any]]:
    """A row for each record and each refusal, with a patient's examinations together, in the order of their visits."""
    present = {case.name: case for case in cases}
    rows = {record["case"]: _row(record, present.get(record["case"])) for record in records}
    for name, reason in refusals.items():
        earlier = "; the file in masks is from an earlier version of its scans" if name in rows else ""
        rows[name] = {"case": name, "status": "refused", "message": reason + earlier, "patient": None, "visit": None}
    for name in rows.keys() & present.keys():
        rows[name] |= {"patient": present[name].patient, "visit": present[name].visit}

    ordered = []
    by_patient = sorted(rows.values(), key=lambda row: (row["patient"] or row["case"], row["case"]))
    for _, group in itertools.groupby(by_patient, lambda row: row["patient"] or (row["case"],)):
        visits = list(group)
        if (times := visit_times([row["visit"] or "" for row in visits])) is not None:
            visits = [row for _, row in sorted(zip(times, visits, strict=True), key=lambda pair: pair[0])]
            for before, after in itertools.pairwise(row for row in visits if row["status"] != "refused"):
                after |= {change: round(after[ml] - before[ml], 2) for change, ml in zip(CHANGES, VOLUMES, strict=True)}
        ordered += visits
    return ordered


def visit_times(visits: Sequence[str]) -> list[tuple[int, ...]] | None:
    """Keys that sort one patient's visits by time, or None if their order is unclear.

    >>> [visit_times(visits) for visits in (["week-2", "week-10"], ["postop", "preop"], ["01/02/2024", "02/01/2024"])]
    [[(2,), (10,)], [(2,), (0,)], None]
    >>> [visit_times(visits) for visits in (["postop3m", "postop1y"], ["postop", "preRT"], ["12/2023", "01/2024"])]
    [None, None, None]
    >>> visit_times(["2024-02-01", "2023-12-30"])
    [(2024, 2, 1), (2023, 12, 30)]
    """
    if any(re.search(r"(?<![\d/.-])\d\d?[-/.]\d+", visit) for visit in visits):  # a day or a month comes first
        return None
    times = [tuple(map(int, re.findall(r"\d+", visit))) for visit in visits]
    words = [re.sub(r"[^a-z]", "", visit.lower()) for visit in visits]
    if len(set(words)) > 1:
        stages = [[n for n, pattern in enumerate(_STAGES) if re.fullmatch(pattern, word)] for word in words]
        if not all(stages):
            return None
        times = [(stage[0], *time) for stage, time in zip(stages, times, strict=True)]
    return times if len(set(times)) == len(visits) else None


def _row(record: Mapping[str, Any], case: Case | None) -> dict[str, Any]:
    notes = [*record["notes"], record.get("edited")]
    if case is None:
        notes.append("its scans are no longer in dataset_dir")
    elif case.label:
        notes.append(record.get("unscored"))
    volumes = {column: round(ml, 2) for column, ml in zip(VOLUMES, record["volumes"]["after"].values(), strict=True)}
    defaults = dict.fromkeys(("patient", "visit", "scores", "mean_dice", "panels", "lesions"))
    estimates = {
        column: record["region_reliability"].get(region) for column, region in zip(ESTIMATES, REGIONS, strict=True)
    }
    review = {"review": "yes" if record["review"] else "no"}
    return {**defaults, **record, **volumes, **estimates, **review, "message": "; ".join(filter(None, notes))}
