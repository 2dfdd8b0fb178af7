"""A site's lasting record of accepted annotations: one JSON file a case."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from custom_components.annotation.selection_file import pack
from custom_components.errors import InputError
from custom_components.files import read_json, write_json

FORMAT_VERSION = 1


@dataclass
class KeptSlice:
    """One annotated slice of one scan.

    Attributes:
        packed: its levels (X, Y), in standard axes.
        since: when its source was first seen, as the record counts time. Only a later source replaces it.
        source: the returned file's name, and ``sha256`` its checksum.
        mark: the mark in ``selection.csv`` without which it would not count: ``yes``, ``all`` or none.
    """

    slice: int
    scan: str | None
    packed: str
    since: int
    source: str = ""
    sha256: str = ""
    mark: str = ""


@dataclass
class SeenFile:
    """One version of a returned file, as it was when first seen.

    Attributes:
        asked: the slices that had been handed out by then, and ``edited`` those that it corrected.
        labelled: the slices on which it has labels.
    """

    name: str
    sha256: str
    since: int
    modified: int
    asked: list[str]
    edited: list[str]
    labelled: list[int]


@dataclass
class CaseRecord:
    """``scans`` has the scan that each file's checksum came back for. ``last`` is the last reading's outcome."""

    slices: list[KeptSlice] = field(default_factory=list)
    files: list[SeenFile] = field(default_factory=list)
    scans: dict[str, str] = field(default_factory=dict)
    last: dict[str, Any] = field(default_factory=dict)

    @property
    def now(self) -> int:
        return 1 + max([0, *(item.since for item in self.slices), *(file.since for file in self.files)])

    def of_scan(self, scan: str | None) -> dict[int, KeptSlice]:
        return {item.slice: item for item in self.slices if None in (scan, item.scan) or item.scan == scan}

    def put(self, new: KeptSlice) -> None:
        if old := self.of_scan(new.scan).get(new.slice):
            self.slices.remove(old)
        self.slices.append(new)


class Kept:
    """The records in ``folder``. Without a folder nothing lasts."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("[!.]*.json")) if self.folder else []

    def put(self, name: str, index: int, levels: np.ndarray, scan: str | None = None) -> None:
        """Accept a slice's levels (X, Y), in standard axes, by its index in the file. It replaces any earlier one."""
        if levels.ndim != 2 or not np.isin(levels, range(4)).all():
            raise InputError(f"an annotated slice of {name} must be a 2-D map of the levels 0 to 3")
        with self.edit(name) as record:
            record.put(KeptSlice(index, scan, pack(levels), record.now))

    @contextlib.contextmanager
    def edit(self, name: str) -> Iterator[CaseRecord]:
        """A case's record, which is saved afterwards if it changed. Other processes wait meanwhile."""
        if self.folder is None:
            yield CaseRecord()
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{name}.json"
        with FileLock(self.folder / ".lock"):
            record = _read(path) if path.exists() else CaseRecord()
            before = asdict(record)
            yield record
            if (after := asdict(record)) != before:
                write_json(path, {"format_version": FORMAT_VERSION} | after)


def _read(path: Path) -> CaseRecord:
    content = read_json(path)
    try:
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of this package; upgrade to use it")
        slices, files = [KeptSlice(**one) for one in content["slices"]], [SeenFile(**one) for one in content["files"]]
        return CaseRecord(slices, files, content["scans"], content["last"])
    except (TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error!r}; restore it from a backup") from error
