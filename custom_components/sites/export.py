"""Bringing a folder of prepared scans up to date with a DICOM export. Only new and changed files are opened."""

import logging
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from custom_components import __version__
from custom_components.cases import Case
from custom_components.cases.exports import File, list_files
from custom_components.cases.naming import LABEL
from custom_components.errors import CaseRefusedError, InputError, is_out_of_memory
from custom_components.files import digest, file_hash
from custom_components.preparation.examinations import began, group_examinations
from custom_components.preparation.headers import read_series
from custom_components.preparation.identities import Concealer, pseudonym
from custom_components.preparation.mapping import (
    COLUMNS,
    MAPPING,
    Row,
    file_tag,
    mapping_row,
    person_of,
    read_mapping,
    visits,
)
from custom_components.preparation.series import Series
from custom_components.preparation.series_table import SERIES_TABLE, series_rows
from custom_components.sites.prepared import PreparedScans
from custom_components.sites.site import Record
from custom_components.tables import write_table

if TYPE_CHECKING:
    from custom_components.preparation.dicom_case import Examination

logger = logging.getLogger(__name__)
_SHARED = "its folder also holds another patient's images, which were kept apart by their headers"


class Export:
    """The DICOM files and zips ``paths`` of ``dataset_dir``, and their examinations' records in ``store``.

    Args:
        allow_missing: prepare an examination that lacks one sequence.
        redo: prepare every examination again.
    """

    def __init__(
        self, store: PreparedScans, dataset_dir: Path, paths: Sequence[Path], allow_missing: bool, redo: bool = False
    ) -> None:
        self.store, self.dataset_dir, self.allow_missing, self.redo = store, dataset_dir, allow_missing, redo
        self.files: list[File] = []
        #: What belongs to no examination: by a name, the cause and the places.
        self._unread: dict[str, tuple[str, list[str]]] = {}
        for path in paths:
            try:
                self.files += list_files(path)
            except CaseRefusedError as error:
                if path == dataset_dir:
                    raise InputError(f"dataset_dir cannot be used: {error}") from None
                cause = f"a {'zip' if path.suffix.lower() == '.zip' else 'file'} in dataset_dir cannot be used: {error}"
                self._unread[f"unread-{len(self._unread) + 1}"] = (cause, [str(path)])

    def update(self) -> list[Case]:
        """Prepare what is new, and return the export's cases. One that cannot be prepared has a ``problem``."""
        store = self.store
        with store.locked():
            self._corrections, self._mapping = store.corrections(), read_mapping(store.path)
            self._records = {record["case"]: record for record in store.records() if "stamps" in record}
            current, examinations = self._sort_files()
            named = self._name(examinations, current)
            self._write_mapping([*current, *named])
            try:
                for number, (name, series) in enumerate(named.items(), start=1):
                    logger.info("Preparing %s from DICOM (%d of %d).", name, number, len(named))
                    self._records[name] = self._prepared(name, series)
                    store.save(self._records[name])
            finally:
                for name, visit in visits(self._mapping).items():
                    if name in self._records and self._records[name]["visit"] != visit:
                        self._records[name]["visit"] = visit
                        store.save(self._records[name])
                store.write_views(self.problems)
        records = [self._records[name] for name in (*current, *named)]
        if skipped := sum(record["status"] == "skipped" for record in records):
            logger.info("%d examinations are not cases; %s lists their series.", skipped, store.path / SERIES_TABLE)
        if named:
            logger.info("Check the series, their alignment and the brain's outline in %s", store.path / "report.html")
        cases = [store.case_of(record) for record in records if record["status"] != "skipped"]
        return cases + [Case(name, {}, problem=cause) for name, cause in self.problems.items()]

    @property
    def problems(self) -> dict[str, str]:
        return {name: f"{cause}. {MAPPING} says where" for name, (cause, _) in self._unread.items()}

    def concealer(self) -> Concealer:
        return Concealer(person_of(row) for rows in self._mapping.values() for row in rows)

    def _sort_files(self) -> tuple[list[str], list[list[Series]]]:
        """The cases whose records are current, and the examinations that all other files make."""
        present = {file.stamp for file in self.files}
        is_trusted = not self.redo and self.store.is_ours(MAPPING)
        current = [name for name, record in self._records.items() if is_trusted and self._is_current(record, present)]
        while True:
            settled = {stamp for name in current for stamp in self._records[name]["stamps"]}
            series, strays = read_series(file for file in self.files if file.stamp not in settled)
            marks = {
                mark for one in series for mark in (one.study_uid, *one.refers_to, (one.person.key, str(one.date)))
            }
            untouched = [name for name in current if marks.isdisjoint(_marks(self._mapping[name]))]
            if untouched == current:
                break
            current = untouched
        self._shared = _with_other_patients(series)
        if strays:
            self._unread["unread-files"] = (_damage(strays, series), [file.place for file in strays])
        return current, group_examinations(series)

    def _is_current(self, record: Record, present: set[str]) -> bool:
        if record["status"] == "refused" and record["tried"] != [__version__, self.allow_missing]:
            return False
        is_there = present.issuperset(record["stamps"]) and record["case"] in self._mapping
        return is_there and self.store.is_whole(record) and not self.store.is_corrected(record, self._corrections)

    def _name(self, examinations: list[list[Series]], taken: Collection[str]) -> dict[str, list[Series]]:
        """An examination keeps the name of the record that has its series, and a patient their first pseudonym."""
        homes = {row["series"]: name for name, record in self._records.items() for row in record["series"]}
        patients = {person_of(row).key: row["patient"] for row, *_ in self._mapping.values() if row["patient"]}
        named: dict[str, list[Series]] = {}
        for series in examinations:
            scans = [one for one in series if one.modality == "MR"] or series
            person, study, time = scans[0].person, min(one.study_uid or one.uid for one in scans), began(series)
            earlier = [name for name, _ in Counter(homes[one.id] for one in series if one.id in homes).most_common()]
            options = (*earlier, pseudonym("case", study, person), pseudonym("case", scans[0].id, person))
            name = next(name for name in options if name not in named and name not in taken)
            patient = None if person.is_anonymous else patients.get(person.key)
            patient = patient or self._records.get(name, {}).get("patient") or pseudonym("patient", study, person)
            patients[person.key], named[name] = patient, series
            columns = {"case": name, "patient": patient, "date": str(scans[0].date or ""), "time": str(time.time())}
            self._mapping[name] = [mapping_row(one, **columns) for one in series]
        for name in {homes[one.id] for series in examinations for one in series if one.id in homes} - {*named, *taken}:
            self._records.pop(name)  # Its series have joined another examination.
            self.store.case_file(name, ".json").unlink()
            self.store.remove(f"cases/{name}")
        return named

    def _write_mapping(self, present: list[str]) -> None:
        earlier = [row for name, rows in self._mapping.items() if name not in present for row in rows if row["patient"]]
        rows = [row for name in sorted(present) for row in self._mapping[name]]
        rows += [{"case": name, "place": place} for name, (_, places) in self._unread.items() for place in places]
        with self.store.writing(MAPPING) as path:
            write_table(path, COLUMNS, earlier + [row | {"dataset_dir": str(self.dataset_dir)} for row in rows])
            path.chmod(0o660)

    def _prepared(self, name: str, series: list[Series]) -> Record:
        from custom_components.preparation.dicom_case import Examination  # slow to import, and not needed on a rerun

        corrections = {one.id: self._corrections[one.id].role for one in series if one.id in self._corrections}
        record = self.store.new_record(name, patient=self._mapping[name][0]["patient"], corrections=corrections)
        record |= {
            "stamps": [file.stamp for one in series for file in one.files],
            "tried": [__version__, self.allow_missing],
        }
        with tempfile.TemporaryDirectory() as scratch:
            examination = Examination(name, series, corrections, Path(scratch))
            choice, has_mr = examination.choice, any(one.modality == "MR" for one in series)
            try:
                if not (choice.chosen or choice.problems) and (corrections or not has_mr):
                    record |= {"status": "skipped", "notes": ["left out in series.csv" if corrections else "not MR"]}
                else:
                    record |= self._assembled(examination)
            except CaseRefusedError as error:
                mixed = f"; {_SHARED}" if self._shared & {*series} else ""
                record |= {"status": "refused", "failure": str(error).replace(scratch, "") + mixed}
            except (InputError, OSError):
                raise
            except Exception as error:  # One examination must not stop the others. The next run tries it again.
                cause = "a lack of memory" if is_out_of_memory(error) else examination.conceal(repr(error))[:300]
                record |= {"status": "refused", "failure": f"preparing it failed with {cause}", "tried": None}
        if record["failure"] or record["status"] == "skipped":
            self.store.remove(f"cases/{name}")
        elif self._shared & {*series}:
            logger.warning("%s: %s.", name, _SHARED)
            record["notes"] = list(dict.fromkeys([*record["notes"], _SHARED]))
        return record | {"series": series_rows(series, choice, examination.conceal)}

    def _assembled(self, examination: "Examination") -> Record:
        """The record's entries for the prepared files, which are made unless the same images were prepared before."""
        store, name, choice = self.store, examination.name, examination.choice
        raw, earlier = examination.raw_case(self.allow_missing), self._records.get(name, {})
        request = digest([_key(raw), choice.contrast, sorted(choice.firm), LABEL in choice.chosen])
        is_repeatable = not self.redo and LABEL not in choice.chosen and choice.contrast != "unknown"
        if is_repeatable and earlier.get("request") == request and store.is_whole(earlier):
            entries = {key: earlier[key] for key in ("images", "facts", "notes", "flags", "status", "content")}
        else:
            with store.writing(f"cases/{name}") as folder:
                assembly, scan = examination.prepare(raw, folder)
            entries = store.describe(assembly)
            flags = list(dict.fromkeys([*entries["flags"], *scan.flags]))
            entries |= {"flags": flags, "status": "flagged" if flags else "ok"}
            entries["notes"] += examination.notes
            entries["content"] = store.content(entries | {"case": name})
        sources = {
            role: [one.id, [file_tag(instance.file, one.uid) for instance in one.stack]]
            for role, one in choice.chosen.items()
            if role != LABEL
        }
        return entries | {"request": request, "scan_key": _key(examination.raw_case(True)), "sources": sources}


def _damage(strays: list[File], series: list[Series]) -> str:
    """A file is named only if those beside it tell whose name to conceal."""
    neighbours = [one.person for one in series if _folder(strays[0]) in map(_folder, one.files)]
    example = f", such as {Concealer(neighbours)(strays[0].name)}," if neighbours else ""
    return (
        f"{len(strays)} of the DICOM files{example} are truncated or damaged, so a series may lack them; export again"
    )


def _folder(file: File) -> Path:
    return Path(file.place).parent


def _key(raw: Case) -> str:
    return digest({sequence: file_hash(source.path) for sequence, source in raw.images.items()})


def _marks(rows: list[Row]) -> set[object]:
    """What a new series must share with an examination, to perhaps belong to it."""
    return {mark for row in rows for mark in (row["study_uid"], row["series_uid"], (person_of(row).key, row["date"]))}


def _with_other_patients(series: list[Series]) -> set[Series]:
    """The series that have files in a folder with another patient's."""
    folders = {one: set(map(_folder, one.files)) for one in series}
    owners = Counter(folder for folder, _ in {(folder, one.person.key) for one in series for folder in folders[one]})
    return {one for one in series if any(owners[folder] > 1 for folder in folders[one])}
