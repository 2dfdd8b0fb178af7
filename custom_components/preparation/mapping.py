"""``identities.csv``: the one file that leads from pseudonyms back to patients, and to their files in the export."""

import contextlib
import datetime
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from custom_components.cases.exports import UNREADABLE, File, list_files
from custom_components.cases.walking import walk_folders
from custom_components.errors import CaseRefusedError, InputError
from custom_components.files import digest
from custom_components.preparation.extra import require_extra
from custom_components.preparation.identities import Person
from custom_components.preparation.series import Series
from custom_components.tables import read_table

MAPPING = "identities.csv"
_PERSON = ("patient_id", "patient_name", "birth_date", "issuer", "accession")
COLUMNS = ("case", "patient", *_PERSON, "date", "time", "series", "study_uid", "series_uid", "place", "dataset_dir")
Row = dict[str, str]


def read_mapping(folder: Path) -> dict[str, list[Row]]:
    """By case, a row for each series. Nothing, if the file has been taken away or is no longer such a table."""
    rows = defaultdict(list)
    with contextlib.suppress(InputError):
        for _, row in read_table(folder / MAPPING, COLUMNS):
            rows[row["case"]].append(row)
    return dict(rows)


def mapping_row(series: Series, **columns: str) -> Row:
    place = os.path.commonpath([file.path for file in series.files])
    own = {"series": series.id, "study_uid": series.study_uid, "series_uid": series.uid, "place": place}
    return dict(zip(_PERSON, series.person, strict=False)) | own | columns


def person_of(row: Row) -> Person:
    return Person(*(row[column] for column in _PERSON))


def origin(folder: Path) -> Path | None:
    """The ``dataset_dir`` that was last prepared into ``folder``, which ``run.json`` conceals."""
    return next((Path(rows[0]["dataset_dir"]) for rows in reversed(read_mapping(folder).values())), None)


def visits(mapping: Mapping[str, Sequence[Row]]) -> dict[str, str]:
    """Each dated case's day since its patient's first examination: ``day-91``, or ``day-91-2`` for the second then."""
    dated = sorted((row["patient"], row["date"], row["time"], name) for name, (row, *_) in mapping.items())
    named = {}
    for _, group in itertools.groupby((entry for entry in dated if entry[1]), lambda entry: entry[0]):
        cases = list(group)
        with contextlib.suppress(ValueError):  # a spreadsheet has rewritten a date
            days = [datetime.date.fromisoformat(date).toordinal() for _, date, *_ in cases]
            for index, (day, (*_, name)) in enumerate(zip(days, cases, strict=True)):
                turn = f"-{index - days.index(day) + 1}" if days.count(day) > 1 else ""
                named[name] = f"day-{day - days[0]}{turn}"
    return named


def file_tag(file: File, series_uid: str) -> str:
    """Stands for a file's path in a record. Without the UID, it cannot be used to try out paths."""
    return digest([series_uid, file.place])


@dataclass(frozen=True)
class SourceFiles:
    """The files of the series ``series``, which are found again through the mapping in ``folder``."""

    folder: Path
    case: str
    series: str
    tags: Sequence[str]

    def uid(self) -> str:
        return self._row().get("series_uid", "")

    def _row(self) -> Row:
        path = self.folder / MAPPING
        rows = _mapping_at(self.folder, path.stat().st_mtime_ns).get(self.case, []) if path.exists() else []
        return next((row for row in rows if row["series"] == self.series), {})

    def headers(self) -> list[Any]:
        require_extra("reading DICOM")
        from custom_components.preparation.headers import read_datasets

        try:
            row = self._row()
            by_tag = {file_tag(file, row["series_uid"]): file for file in _files_at(Path(row["place"]))}
            headers = read_datasets(by_tag[tag] for tag in self.tags)
            if {header.SeriesInstanceUID for header in headers} == {row["series_uid"]}:
                return headers
        except (KeyError, ValueError, AttributeError, *UNREADABLE):
            pass
        raise CaseRefusedError(f"its DICOM files are no longer where {MAPPING} says; prepare the export again")


@functools.lru_cache(maxsize=1)
def _mapping_at(folder: Path, modified: int) -> dict[str, list[Row]]:
    return read_mapping(folder)


def _files_at(place: Path) -> list[File]:
    folders = walk_folders(place, lambda _: None)
    files = []
    for path in [place] if place.is_file() else (folder / name for folder, names in folders for name in names):
        with contextlib.suppress(CaseRefusedError):
            files += list_files(path)
    return files
