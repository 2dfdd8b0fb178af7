"""Marks that were made in a copy of ``selection.csv``."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from custom_components.annotation.selection_file import SelectedSlice, read_marks
from custom_components.errors import InputError

_COPY = re.compile(r"(?![.~]).*selection.*\.(csv|tsv|xlsx?|ods|numbers)", re.IGNORECASE)


class CopiedMarks(NamedTuple):
    """The selected slices that copies mark, the copies that cannot be used in full, and the tables that are none."""

    slices: list[SelectedSlice]
    problems: dict[Path, str]
    others: list[Path]


def copies_in(folder: Path) -> list[Path]:
    """The tables directly in ``folder`` that are named like a copy, and are not a selection's own."""
    own = folder / "selection.csv" if (folder / "selection.json").exists() else None
    return sorted(path for path in folder.glob("*") if _COPY.fullmatch(path.name) and path != own)


def read_copies(tables: Iterable[Path], known: Sequence[SelectedSlice], selected: Collection[tuple]) -> CopiedMarks:
    """The marks on ``known`` slices. ``selected`` are the (case, slice) pairs of this selection and any other."""
    found, keys = CopiedMarks([], {}, []), {item.key for item in known}
    for path in tables:
        try:
            if path.suffix.lower() not in (".csv", ".tsv"):
                raise InputError(f"the marks in {path} were not read; save it as CSV, and move it away")
            marked = [item for item in read_marks(path, known) if item.done]
        except InputError as error:
            if _COPY.fullmatch(path.name):
                found.problems[path] = str(error)
            else:
                found.others.append(path)
            continue
        found.slices.extend(item for item in marked if item.key in keys)
        if unknown := [item for item in marked if (item.case, item.slice) not in selected]:
            found.problems[path] = (
                f"{path} marks slice {unknown[0].slice} of {unknown[0].case}, which is not in this selection, "
                "so that mark was not used"
            )
    return found
