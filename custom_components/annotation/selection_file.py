"""``selection.json``, which records every slice that was handed out, and ``selection.csv``, where people mark them."""

import base64
import hashlib
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from custom_components.cases.group import folded
from custom_components.errors import InputError
from custom_components.files import file_hash, read_json, write_bytes, write_json
from custom_components.tables import read_table, write_table

FORMAT_VERSION = 2
COLUMNS = ("rank", "case", "axis", "slice", "score", "done", "round")
_MARKS = dict.fromkeys(("yes", "y", "x", "true", "1", "1.0", "done", "ok", "✓", "✔"), "yes")
_MARKS |= dict.fromkeys(("", "no", "n", "false", "0", "0.0"), "")
_MARKS |= dict.fromkeys(("all", "all slices", "whole", "whole case", "full", "fully corrected"), "all")


def pack(plane: np.ndarray) -> str:
    """A slice of whole numbers from 0 to 255, as short text."""
    content = np.array(plane.shape, dtype="<u4").tobytes() + plane.astype(np.uint8).tobytes()
    return base64.b64encode(zlib.compress(content)).decode()


def unpack(text: str) -> np.ndarray:
    content = zlib.decompress(base64.b64decode(text))
    return np.frombuffer(content[8:], dtype=np.uint8).reshape(np.frombuffer(content[:8], dtype="<u4")).copy()


class Draft(NamedTuple):
    """A drafted slice, recorded so that its file may be edited in place. Format 1 has no ``packed`` values."""

    sha256: str
    voxels: int
    packed: str | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Draft":
        """Of one slice's uint8 file values, in standard axes."""
        return cls(hashlib.sha256(values.tobytes()).hexdigest(), int(np.count_nonzero(values)), pack(values))

    def matches(self, values: np.ndarray) -> bool:
        return hashlib.sha256(values.tobytes()).hexdigest() == self.sha256


@dataclass(frozen=True)
class SelectedSlice:
    """A slice that was handed out. ``axis`` and ``slice`` are the scan file's own array indices, from 0.

    Attributes:
        scan: any key of the scan's content, to tell when the scan has been replaced.
        whole: its case is marked as fully corrected.
    """

    case: str
    axis: int
    slice: int
    score: float = 0.0
    done: bool = False
    draft: Draft | None = None
    round: int = 1
    scan: str | None = None
    whole: bool = False

    @property
    def key(self) -> tuple[str, int, int]:
        return self.case, self.slice, self.round

    def is_of(self, scan: str | None) -> bool:
        """Whether it was chosen on the scan with that key, as far as is known."""
        return None in (scan, self.scan) or scan == self.scan


class Selection(NamedTuple):
    """The slices of all rounds, in rank order, with their drafts' label scheme and their folder if those are known."""

    slices: Sequence[SelectedSlice]
    scheme: str | None = None
    folder: Path | None = None

    @property
    def rounds(self) -> int:
        return max((item.round for item in self.slices), default=0)

    def pairs(self, scans: Mapping[str, str] | None = None) -> list[tuple[str, int]]:
        """A selector's ``labelled``: (case, slice) pairs, without those of scans that ``scans`` shows were replaced."""
        return sorted({(item.case, item.slice) for item in self.slices if item.is_of((scans or {}).get(item.case))})


def read_selection(path: Path) -> Selection:
    """Read a ``selection.csv``, or the one in the folder ``path``, with the ``selection.json`` beside it.

    The table adds its marks, and any rows that the user has added. A row that it lacks is still selected.
    """
    path = path / "selection.csv" if path.is_dir() else path
    record = _read_record(path.with_name("selection.json"))
    recorded = record["slices"]
    has_all = bool(recorded) and record["format_version"] > 1
    listed = read_marks(path, recorded) if path.exists() or not has_all else []
    slices = {item.key: item for item in [*(recorded if has_all else []), *listed]}
    if not slices:
        raise InputError(f"{path} lists no slice")
    return Selection(list(slices.values()), record["scheme"], path.parent)


def read_marks(path: Path, known: Sequence[SelectedSlice]) -> list[SelectedSlice]:
    """The slices in a table like ``selection.csv``, with its marks. Those among ``known`` get their drafts."""
    slices: dict[tuple[str, int, int], SelectedSlice] = {}
    for _, item in _read_rows(path, known):
        twin = slices.get(item.key, item)
        slices[item.key] = replace(item, done=item.done or twin.done, whole=item.whole or twin.whole)
    return list(slices.values())


def add_round(folder: Path, slices: Sequence[SelectedSlice], scheme: str | None) -> Selection:
    """Hand out ``slices`` as the next round in ``folder``, whose drafts are written already. Returns all rounds.

    The round exists once ``selection.json`` is replaced. After a kill, :func:`repair_table` completes the table, and
    so does repeating this call. With no slices it only repairs.
    """
    earlier = read_selection(folder) if has_selection(folder) else Selection([], scheme)
    if earlier.scheme not in (None, scheme):
        raise InputError(f"output_scheme is {scheme}, but the drafts in {folder} are {earlier.scheme}; keep to that")
    taken = {(item.case, item.slice): item for item in earlier.slices}
    new = [
        replace(item, round=earlier.rounds + 1)
        for item in slices
        if (item.case, item.slice) not in taken or not taken[item.case, item.slice].is_of(item.scan)
    ]
    if new:
        entries = [_entry(item) for item in [*earlier.slices, *new]]
        write_json(folder / "selection.json", {"format_version": FORMAT_VERSION, "scheme": scheme, "slices": entries})
    return repair_table(folder)


def has_selection(folder: Path) -> bool:
    """Whether a round has been handed out in ``folder``."""
    return (folder / "selection.csv").exists() or _read_record(folder / "selection.json").get("is_complete", False)


def draft_hashes(path: Path) -> set[str]:
    """The checksums of the drafts in a ``selection.json``; none if it is not one of ours."""
    try:
        return {item.draft.sha256 for item in _read_record(path)["slices"] if item.draft}
    except InputError:
        return set()


def repair_table(folder: Path) -> Selection:
    """Add the rows that ``selection.csv`` lacks. Its other rows and columns stay, and a copy goes to ``.earlier``."""
    selection, path = read_selection(folder), folder / "selection.csv"
    present = _read_rows(path, selection.slices) if path.exists() else []
    listed = {item.key for _, item in present}
    missing = [
        {"rank": rank, "case": item.case, "axis": item.axis, "slice": item.slice, "score": item.score}
        | {"round": item.round}
        for rank, item in enumerate(selection.slices, start=1)
        if item.key not in listed
    ]
    if missing:
        if present:
            write_bytes(folder / ".earlier" / f"selection-{file_hash(path)[:12]}.csv", path.read_bytes())
        rows = [row | {"case": item.case, "round": item.round} for row, item in present]
        columns = dict.fromkeys([*(present[0][0] if present else ()), *COLUMNS])
        write_table(path, list(columns), [*rows, *missing])
    return selection


def _entry(item: SelectedSlice) -> dict[str, Any]:
    fields = {name: getattr(item, name) for name in ("case", "axis", "slice", "score", "round", "scan")}
    return fields | {"draft": item.draft and item.draft._asdict()}


def _read_record(path: Path) -> dict[str, Any]:
    """Format 1 recorded only the drafts, so there the table says which slices are selected, and along which axis."""
    if not path.is_file():
        return {"format_version": FORMAT_VERSION, "scheme": None, "slices": []}
    try:
        record = {"format_version": 1, "scheme": None} | read_json(path)
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of this package; upgrade to use it")
        if record["format_version"] == 1:
            drafts = record.get("drafts", [])
            return record | {"slices": [SelectedSlice(name, 2, at, draft=Draft(*rest)) for name, at, *rest in drafts]}
        entries = [entry | {"draft": entry["draft"] and Draft(**entry["draft"])} for entry in record["slices"]]
        return record | {"slices": [SelectedSlice(**entry) for entry in entries], "is_complete": True}
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error


def _read_rows(path: Path, known: Sequence[SelectedSlice]) -> list[tuple[dict[str, Any], SelectedSlice]]:
    by_place: dict[tuple[str, int], list[SelectedSlice]] = {}
    for item in known:
        by_place.setdefault((item.case, item.slice), []).append(item)
    latest = {item.case: item for item in known}
    rows = []
    for line, row in read_table(path, ("case", "axis", "slice"), rename=_column):
        numbers = [row.get(column, "").removesuffix(".0") for column in ("axis", "slice", "round")]
        if not all(number.isdecimal() for number in numbers[:2]):
            raise InputError(f"{path}, line {line}: axis and slice are {numbers[:2]}; they must be whole numbers")
        if (mark := _MARKS.get(row.get("done", "").lower())) is None:
            raise InputError(
                f"{path}, line {line}: done is {row['done']!r}; write yes if the slice is finished, "
                "or else leave it empty"
            )
        axis, index = int(numbers[0]), int(numbers[1])
        name = row["case"] if row["case"] in latest else _restored_name(row["case"], index, by_place)
        rank = row.get("rank", "").removesuffix(".0")
        ranked = known[int(rank) - 1] if rank.isdecimal() and 0 < int(rank) <= len(known) else None
        if name not in latest and ranked and ranked.slice == index:  # as when 2024-01 has become Jan-24
            name = ranked.case
        if options := by_place.get((name, index)):
            item = next((option for option in options if str(option.round) == numbers[2]), options[0])
        else:
            like = latest.get(name, SelectedSlice(name, axis, index))
            item = SelectedSlice(name, axis, index, round=like.round, scan=like.scan)
        rows.append((row, replace(item, axis=axis, done=bool(mark), whole=mark == "all")))
    return rows


def _column(heading: str) -> str:
    return heading.lower() if heading.lower() in COLUMNS else heading


def _restored_name(name: str, index: int, known: Collection[tuple[str, int]]) -> str:
    """Undo what a spreadsheet does to a name: another letter case, or 007 as 7. Not if two cases could be meant."""

    def plain(text: str) -> str:
        return folded(text).removesuffix(".0").lstrip("0")

    meant = {case for case, _ in known if plain(case) == plain(name)}
    if len(meant) > 1:
        meant = {case for case in meant if (case, index) in known}
    return meant.pop() if len(meant) == 1 else name
