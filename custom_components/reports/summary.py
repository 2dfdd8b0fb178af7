"""A cohort's mean scores."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from custom_components.metrics import Scores
from custom_components.regions import REGIONS


def mean_score(rows: Sequence[Mapping[str, Any]], metric: str) -> float | None:
    """None if a row lacks it, as those of earlier releases lack the lesion-wise scores."""
    values = [row.get(metric) for row in rows]
    return None if None in values else fmean(row[metric] for row in rows)


def summarise(cases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """For each stage (``before``, ``after``), the mean scores of the scored cases.

    ``regions`` has them by region and over all. ``present`` is the mean Dice without the regions that a label lacks,
    which is how the papers report it.
    """
    scored = [case for case in cases if case.get("scores")]
    summary = {}
    for stage in ("before", "after"):
        if not scored or any(stage not in case["scores"] for case in scored):
            continue
        entries = [
            (region, case["scores"][stage][region], case["volumes"]["truth"][region] > 0)
            for case in scored
            for region in REGIONS
        ]
        groups = {name: [scores for region, scores, _ in entries if region == name] for name in REGIONS}
        groups["Mean"] = [scores for _, scores, _ in entries]
        present = [scores["dice"] for _, scores, exists in entries if exists]
        summary[stage] = {
            "cases": len(scored),
            "regions": {
                name: {metric: mean_score(group, metric) for metric in Scores._fields} for name, group in groups.items()
            },
            "present": fmean(present) if present else None,
        }
    return summary
