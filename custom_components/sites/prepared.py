"""The folder of prepared scans, which lets each case be prepared once for all runs and stages."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import numpy as np

from custom_components import __version__
from custom_components.cases import Case, Source
from custom_components.cases.reading import read_geometry
from custom_components.cases.walking import OUTPUT_MARK
from custom_components.errors import CaseRefusedError, InputError
from custom_components.files import digest, read_json, write_bytes, write_json
from custom_components.preparation.extra import MissingExtraError
from custom_components.preparation.mapping import MAPPING, SourceFiles
from custom_components.preparation.series_table import COLUMNS, SERIES_TABLE, Correction, read_corrections
from custom_components.reports import write_report
from custom_components.sites.owned import PROGRESS, STORE
from custom_components.sites.site import Record, Site
from custom_components.tables import write_table

if TYPE_CHECKING:
    from custom_components.preparation.assembly import Assembly

logger = logging.getLogger(__name__)
BUNDLE = "scan_preparation"
#: Its name within another bundle's output folder.
PREPARED = "prepared"
#: A new folder may hold none of these. It may hold a series.csv, with corrections from another folder.
_OWN = ("run.json", "cases", "cases.csv", "report.html", MAPPING)
_FORMAT_VERSION = 2


class PreparedScans(Site):
    """A record for each raw case, and its files in ``cases/<name>``. Nothing is written until a case needs it.

    A record's ``status`` is ``ok``, ``flagged``, ``refused``, or ``skipped`` for an examination that is no case. One
    from DICOM has its ``series`` as rows of ``series.csv``.
    """

    def __init__(self, path: Path | str) -> None:
        super().__init__(Path(path).absolute())

    @staticmethod
    def is_one(path: Path) -> bool:
        with contextlib.suppress(InputError, AttributeError):
            return read_json(path / "run.json").get("bundle") == BUNDLE
        return False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder ours, and wait for any other process that is preparing scans in it."""
        if (held := [self.path / name for name in _OWN if (self.path / name).exists()]) and not self.is_one(self.path):
            raise InputError(f"{held[0]} is no part of a preparation of scans; choose another output_dir")
        self.path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.path / OUTPUT_MARK):
            if not held:
                write_json(self.path / "run.json", self._run_record())
            yield

    def known(self, case: Case) -> Case | None:
        record = self.current(case)
        return self.case_of(record) if record and record.get("facts") and self.is_whole(record) else None

    def prepare(self, case: Case) -> Case:
        """Register and strip a case of NIfTI files. A failure is remembered, so that no later reading repeats it."""
        from custom_components.preparation.assembly import assemble

        with self.locked():
            if prepared := self.known(case):
                return prepared
            if (record := self.current(case)) and record.get("failure") and record["version"] == __version__:
                raise CaseRefusedError(record["failure"])
            logger.info("Preparing %s, whose scans are raw or out of register.", case.name)
            record = self.new_record(case.name, scan_key=self.scan_key(case), patient=case.patient, visit=case.visit)
            try:
                with self.writing(f"cases/{case.name}") as folder:
                    record |= self.describe(assemble(replace(case, label=None, preparer=None), folder))
            except MissingExtraError:
                raise
            except CaseRefusedError as error:
                self.save(record | {"status": "refused", "failure": str(error)})
                raise
            self.save(record)
            return self.case_of(record)

    def moved_label(self, case: Case) -> np.ndarray | None:
        prepared = self.known(case)
        transforms = {name: np.array(matrix) for name, matrix in prepared.transforms.items()} if prepared else {}
        if not prepared or all(np.array_equal(matrix, np.eye(4)) for matrix in transforms.values()):
            return None
        from custom_components.preparation.placing import place_label
        from custom_components.preparation.volume import Grid, Volume

        geometry, images = read_geometry(prepared), [Volume.read(source) for source in prepared.images.values()]
        return place_label(case, transforms, Grid(geometry.shape, geometry.affine), images)

    def new_record(self, name: str, **entries: Any) -> Record:
        blank = dict.fromkeys(("scan_key", "patient", "visit", "failure", "facts", "label"))
        return blank | {"case": name, "status": "ok", "version": __version__, "notes": [], "flags": [], **entries}

    def describe(self, assembly: "Assembly") -> Record:
        """A record's entries for the files of an assembly. Its picture is stored beside the record."""
        case, facts = assembly.case, assembly.facts
        write_bytes(self.case_file(case.name, ".webp"), assembly.picture)
        moves = [f"{name} {one['mm']:.1f} mm" for name, one in facts["sequences"].items() if name != facts["reference"]]
        done = f"registered to {facts['reference']} (moved {', '.join(moves)})"
        return {
            "images": {sequence: source.path.name for sequence, source in case.images.items()},
            "label": case.label and case.label.name,
            "facts": facts,
            "flags": facts["flags"],
            "status": "flagged" if facts["flags"] else "ok",
            "notes": [f"prepared: {done}{' and skull-stripped' if facts['stripped'] else ''}", *facts["notes"]],
        }

    def is_whole(self, record: Record) -> bool:
        return all(path.is_file() for path in self._files(record))

    def content(self, record: Record) -> str:
        """Changes with the content of the prepared sequences."""
        return digest([self.content_hash(path) for path in self._files(record | {"label": None})])

    def case_of(self, record: Record) -> Case:
        name, folder = record["case"], self.path / "cases" / record["case"]
        case = Case(name, {}, problem=record["failure"], patient=record["patient"], visit=record["visit"])
        if case.problem:
            return replace(case, problem=case.problem.replace(SERIES_TABLE, str(self.path / SERIES_TABLE)))
        sources, facts = record.get("sources", {}), record["facts"] or {"sequences": {}, "flags": []}
        return replace(
            case,
            images={sequence: Source(folder / file) for sequence, file in record["images"].items()},
            label=record["label"] and folder / record["label"],
            label_scheme=record["label"] and "brats2023",
            dicom={sequence: SourceFiles(self.path, name, *source) for sequence, source in sources.items()},
            prepared=folder if record["facts"] else None,
            transforms={sequence: one["transform"] for sequence, one in facts["sequences"].items()},
            notes=tuple(record["notes"]),
            flags=tuple(facts["flags"]),
            source_key=record["scan_key"] if sources and self.content(record) == record["content"] else None,
        )

    def cases(self) -> list[Case]:
        """Every case in the folder, for a run that has it as its ``dataset_dir``."""
        corrections, cases = self.corrections(), []
        for record in self.records():
            if self.is_corrected(record, corrections):
                record |= {"status": "refused", "failure": f"its rows in {SERIES_TABLE} changed; run {BUNDLE} again"}
            if record["status"] != "skipped":
                cases.append(self.case_of(record))
        if not cases:
            raise InputError(f"no case has been prepared in {self.path}")
        return cases

    def corrections(self) -> dict[str, Correction]:
        return read_corrections(self.path / SERIES_TABLE)

    @staticmethod
    def is_corrected(record: Record, corrections: Mapping[str, Correction]) -> bool:
        """Whether the user's roles for the record's series are no longer those that it was made with."""
        own = (row["series"] for row in record.get("series", []))
        return {one: corrections[one].role for one in own if one in corrections} != record.get("corrections", {})

    def write_views(self, problems: Mapping[str, str] | None = None) -> None:
        """Write the tables and the report from all records. ``problems`` are the refusals that have no record."""
        records, corrections = self.records(), self.corrections()
        for record in records:
            record["picture"] = self.case_file(record["case"], ".webp")
            record["message"] = record["failure"] or "; ".join([*record["flags"], *record["notes"]])
            record["series"] = [
                row
                | {"case": record["case"]}
                | (corrections[row["series"]]._asdict() if row["series"] in corrections else {})
                for row in record.get("series", [])
            ]
        others = {name: reason for name, reason in (problems or {}).items() if self.record(name) is None}
        unrecorded = [{"case": name, "status": "refused", "message": reason} for name, reason in others.items()]
        with self.writing("cases.csv") as path:
            write_table(path, ("case", "status", "message", "patient", "visit"), records + unrecorded)
        if rows := [row for record in records for row in record["series"]]:
            with self.writing(SERIES_TABLE) as path:
                write_table(path, COLUMNS, rows)
        refusals = {row["case"]: row["message"] for row in records + unrecorded if row["status"] == "refused"}
        with self.writing("report.html") as path:
            content = {"record": self._run_record(), "problems": refusals, "unused": [], "cases": records}
            write_report(path, "preparation", title="Preparation of scans", **content)
        write_json(self.path / "run.json", self._run_record() | {"status": "finished", "problems": refusals})
        self.save_hashes()
        with contextlib.suppress(OSError):
            (self.path / PROGRESS).rmdir()

    def refresh_views(self) -> bool:
        """Take the cases that were prepared while being read into the views. Returns whether there are any views."""
        report = self.path / "report.html"
        written = report.stat().st_mtime_ns if report.exists() else 0
        if self.is_one(self.path) and any(
            file.stat().st_mtime_ns >= written for file in (self.path / STORE).glob("cases/*.json")
        ):
            with self.locked():
                self.write_views()
        return report.exists() and self.is_one(self.path)

    def _files(self, record: Record) -> list[Path]:
        names = [*record.get("images", {}).values(), record["label"]]
        return [self.path / "cases" / record["case"] / name for name in names if name]

    @staticmethod
    def _run_record() -> dict[str, Any]:
        return {
            "format_version": _FORMAT_VERSION,
            "bundle": BUNDLE,
            "fingerprint": digest([BUNDLE, __version__]),
            "versions": {"custom_components": __version__},
            "data": {"phantoms": False},
            "settings": {},
        }
