"""``series.csv``: every series with its role, which the user may correct."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from custom_components.cases.naming import LABEL, role_of
from custom_components.errors import InputError
from custom_components.preparation.choosing import Choice
from custom_components.preparation.identities import Concealer
from custom_components.preparation.series import Series
from custom_components.regions import SEQUENCES
from custom_components.tables import read_table

SERIES_TABLE = "series.csv"
COLUMNS = (
    *("case", "number", "description", "role", "reason", "plane", "slices", "slice_mm", "tr_ms", "te_ms", "ti_ms"),
    *("agent", "minute", "series", "automatic"),
)
NONE, IGNORE, DOUBT = "none", "ignore", "?"


class Correction(NamedTuple):
    """The user's ``role`` for a series, and the ``automatic`` one that stood beside it."""

    role: str
    automatic: str


def read_corrections(path: Path) -> dict[str, Correction]:
    """The rows whose ``role`` differs from their ``automatic`` one, by series ID. So the file holds its own history."""
    corrections: dict[str, Correction] = {}
    for line, row in read_table(path, ("series", "role")) if path.exists() else []:
        role, automatic, series = _role(row["role"]), _role(row.get("automatic", DOUBT)), row["series"].lower()
        if role is None:
            choices = ", ".join((*SEQUENCES, LABEL, NONE, IGNORE))
            raise InputError(f"{path}, line {line}: the role is {row['role']!r}; choose from {choices}")
        if role in (automatic, DOUBT):
            continue
        if not re.fullmatch(r"s-[0-9a-f]{12}", series):
            if series or role != NONE:
                raise InputError(f"{path}, line {line}: {row['series']!r} is no series' ID; edit only the column role")
        elif corrections.setdefault(series, Correction(role, automatic or DOUBT)).role != role:
            raise InputError(f"{path}, line {line}: the series {series} has another role in an earlier line")
    return corrections


def series_rows(series: list[Series], choice: Choice, conceal: Concealer) -> list[dict[str, Any]]:
    """An examination's rows, before any correction is written over them."""
    roles = {one: role for role, one in choice.chosen.items()} | dict.fromkeys(choice.doubted, DOUBT)
    start = min((one.started for one in series if one.started and one.modality == "MR"), default=None)
    return [
        {
            "number": one.number,
            "description": conceal(one.description),
            "role": roles.get(one, NONE),
            "reason": choice.reasons[one],
            "plane": one.plane,
            "slices": one.slices,
            "slice_mm": round(one.step_mm, 2),
            "tr_ms": one.tr,
            "te_ms": one.te,
            "ti_ms": one.ti,
            "agent": "yes" if one.agent else "no",
            "minute": round((one.started - start).total_seconds() / 60) if one.started and start else None,
            "series": one.id,
            "automatic": roles.get(one, NONE),
        }
        for one in series
    ]


def _role(cell: str) -> str | None:
    word = cell.strip().lower()
    if word in ("", "-", NONE, "no", "other", "unused"):
        return NONE
    if word in (IGNORE, "skip", "exclude"):
        return IGNORE
    return DOUBT if word == DOUBT else role_of(word)
