"""``selection.csv``, which people edit, and ``selection.json`` beside it, which remembers each slice's draft."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from custom_components.errors import InputError
from custom_components.files import write_json
from custom_components.tables import read_table, write_table

FORMAT_VERSION = 1
_DONE = dict.fromkeys(("yes", "y", "x", "true", "1", "1.0", "done", "ok", "✓"), True)
_DONE |= dict.fromkeys(("", "no", "n", "false", "0", "0.0"), False)


class Draft(NamedTuple):
    """Enough of a drafted slice to know it again, even if the draft's file has been edited in place."""

    sha256: str
    voxels: int

    @classmethod
    def of(cls, values: np.ndarray) -> "Draft":
        """Of one slice's file values, in standard axes."""
        whole = np.rint(np.nan_to_num(values)).clip(0, 255).astype(np.uint8)
        return cls(hashlib.sha256(whole.tobytes()).hexdigest(), int(np.count_nonzero(whole)))


@dataclass(frozen=True)
class SelectedSlice:
    """``axis`` and ``slice`` are the scan file's own array indices, from 0."""

    case: str
    axis: int
    slice: int
    score: float = 0.0
    done: bool = False
    draft: Draft | None = None


class Selection(NamedTuple):
    """One round's slices, in rank order, and the label scheme of its drafts if that is known."""

    slices: Sequence[SelectedSlice]
    scheme: str | None = None


def write_selection(path: Path, selection: Selection) -> None:
    drafts = [[item.case, item.slice, *item.draft] for item in selection.slices if item.draft]
    write_json(
        path.with_suffix(".json"), {"format_version": FORMAT_VERSION, "scheme": selection.scheme, "drafts": drafts}
    )
    rows = [
        {"rank": rank, "case": item.case, "axis": item.axis, "slice": item.slice, "score": item.score}
        for rank, item in enumerate(selection.slices, start=1)
    ]
    write_table(path, ("rank", "case", "axis", "slice", "score", "done"), rows)


def read_selection(path: Path) -> Selection:
    """Read a ``selection.csv``, or the one in the folder ``path``."""
    path = path / "selection.csv" if path.is_dir() else path
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "scheme": None, "drafts": []}
    if (record_path := path.with_name("selection.json")).is_file():
        try:
            record |= json.loads(record_path.read_bytes())
        except (ValueError, TypeError) as error:
            raise InputError(f"{record_path} is damaged: {error}") from error
    return _parse(path, **record)


def _parse(path: Path, format_version: int, scheme: str | None, drafts: list[list], **later: object) -> Selection:
    if format_version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release of this package; upgrade to use it")
    known = {(case, index): Draft(*draft) for case, index, *draft in drafts}
    slices: dict[tuple[str, int], SelectedSlice] = {}
    for line, row in read_table(path, ("case", "axis", "slice")):
        numbers = [row[column].removesuffix(".0") for column in ("axis", "slice")]
        if not all(number.isdecimal() for number in numbers):
            raise InputError(f"{path}, line {line}: axis and slice are {numbers}; they must be whole numbers")
        if (done := _DONE.get(row.get("done", "").lower())) is None:
            raise InputError(f"{path}, line {line}: done is {row['done']!r}; write yes, or leave it empty")
        key = (row["case"], int(numbers[1]))
        if key not in known:
            key = (_restored_name(*key, known), key[1])
        done = done or (key in slices and slices[key].done)
        slices[key] = SelectedSlice(key[0], int(numbers[0]), key[1], done=done, draft=known.get(key))
    if not slices:
        raise InputError(f"{path} lists no slice")
    return Selection(list(slices.values()), scheme)


def _restored_name(name: str, index: int, known: Collection[tuple[str, int]]) -> str:
    """Undo what a spreadsheet does to a name: another letter case, or 007 as 7. Not if two cases could be meant."""

    def plain(text: str) -> str:
        return text.casefold().removesuffix(".0").lstrip("0")

    cases = {case for case, _ in known}
    meant = {case for case, at in known if at == index and plain(case) == plain(name)}
    return meant.pop() if len(meant) == 1 and name not in cases else name
