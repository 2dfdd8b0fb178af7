"""The lasting record of each case in an output folder."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from custom_components.cases import Case
from custom_components.files import digest, file_hash, read_json, write_json
from custom_components.sites.owned import STORE, OwnedFiles

Record = dict[str, Any]


class Site(OwnedFiles):
    """An output folder as a store of cases. Tables and reports are views of its records.

    A record has the ``case``'s name, the ``scan_key`` of the scans that it was made from, and whatever its workflow
    adds, such as ``status``, ``model`` and ``volumes``.
    """

    def __init__(self, path: Path | str) -> None:
        super().__init__(Path(path))
        #: A folder for each model with the masks that it made, so that a copy of one is never taken for an annotation.
        self.history = self.path / STORE / "history"
        self._hash_file = self.path / STORE / "hashes.json"
        self._known = read_json(self._hash_file) if self._hash_file.exists() else {}
        self._used: dict[str, list[Any]] = {}

    def case_file(self, name: str, suffix: str) -> Path:
        """Where something that belongs to a case's record is stored."""
        return self.path / STORE / "cases" / f"{name}{suffix}"

    def round_file(self, number: int, suffix: str) -> Path:
        """Where something that belongs to a round of selection is stored."""
        return self.path / STORE / "rounds" / f"{number}{suffix}"

    def record(self, name: str) -> Record | None:
        path = self.case_file(name, ".json")
        return read_json(path) if path.exists() else None

    def records(self) -> list[Record]:
        """Of every case that was ever finished here, by name."""
        return sorted(map(read_json, (self.path / STORE / "cases").glob("*.json")), key=lambda record: record["case"])

    def current(self, case: Case) -> Record | None:
        """The case's record, if it was made from the scans as they are now."""
        record = self.record(case.name)
        return record if record and record["scan_key"] == self.scan_key(case) else None

    def with_known_names(self, cases: Sequence[Case]) -> list[Case]:
        """A case takes its folder's name as a prefix once a namesake arrives. Give it back its name here."""
        taken, named = {case.name for case in cases}, []
        for case in cases:
            parts = case.name.split("_")
            shorter = ["_".join(parts[start:]) for start in range(1, len(parts))]
            options = (replace(case, name=name) for name in shorter if name not in taken)
            known = case if self.case_file(case.name, ".json").exists() else next(filter(self.current, options), case)
            taken.add(known.name)
            named.append(known)
        return named

    def save(self, record: Record) -> None:
        write_json(self.case_file(record["case"], ".json"), record)

    def forget(self) -> None:
        """Drop every record, and what adaptation has learnt."""
        for name in ("cases", "streams", "rounds"):
            shutil.rmtree(self.path / STORE / name, ignore_errors=True)
        (self.path / STORE / "chain.json").unlink(missing_ok=True)

    def scan_key(self, case: Case) -> str:
        """Changes with the content of the case's sequences, but not with their paths or the label."""
        if case.source_key:
            return case.source_key
        roles = [(sequence, source.volume) for sequence, source in case.images.items()]
        return digest([roles, case.problem, [self.content_hash(path) for path in replace(case, label=None).files]])

    def label_key(self, case: Case) -> str:
        files = replace(case, images={}).files
        return digest([case.label_scheme, [self.content_hash(path) for path in files]])

    def content_hash(self, path: Path) -> str | None:
        """A file's SHA-256, or None if it cannot be read. It is computed again only if the file's status changed."""
        try:
            status = path.stat()
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            entry = self._used.get(str(path)) or self._known.get(str(path))
            if entry is None or entry[1:] != stamp:
                entry = [file_hash(path), *stamp]
        except OSError:
            return None
        self._used[str(path)] = entry
        return entry[0]

    def save_hashes(self) -> None:
        if self._used != self._known:
            write_json(self._hash_file, self._used)
