"""One run in an output folder: where it goes, whether it may, and what is left for it to do."""

import json
import logging
import os
import platform
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from custom_components import __version__, distributed
from custom_components.arguments import Location, checked, paths
from custom_components.cases import Case
from custom_components.errors import InputError
from custom_components.files import digest, write_json
from custom_components.reports import write_report
from custom_components.sites.cohort import Cohort
from custom_components.sites.migration import migrate
from custom_components.sites.owned import PROGRESS
from custom_components.sites.settings import FIXED, deciding, is_component
from custom_components.sites.site import Record, Site
from custom_components.sites.sources import write_sources
from custom_components.tables import write_table

FORMAT_VERSION = 2
LOCK = ".run.lock"
logger = logging.getLogger(__name__)
#: Everything that a run may write. Stages look after their own folders.
_PRODUCTS = (
    *("masks", "uncertainty", "new", "bundle", "drafts", "phantoms", "tensorboard", "report.html", "selection.json"),
    *(f"{name}.csv" for name in ("cases", "metrics", "curves", "selection", "annotations", "scores", "comparison")),
    *("unused.csv", "workspaces", "dicom"),
)
CONCEALED = "a DICOM export; identities.csv has its path"
_ELSEWHERE = "choose another output_dir, or start afresh with --overwrite true"


class RunFolder:
    """Locks an output folder for one run, and records that run in ``run.json``.

    Args:
        name: the bundle's name.
        inputs: what the run reads, by the names that ``run.json`` gives them; ``data`` is the ``Cohort``. Each has a
            ``location``, and a ``describe`` whose facts change whenever its content does.
        output_dir: by default below ``outputs/<name>``.
        overwrite: start afresh. Files that someone edited or added are kept.
        redo: make a growing site's earlier results again, but keep what adaptation has learnt.
        stages_share: for a run made of stages, the only settings in its fingerprint. Such a run is always entered,
            and each stage decides for itself whether it is finished.
        config: the settings, and any components, for the fingerprint. The launcher fills it in.
        grows: the folder takes new cases. Otherwise the cases are in the fingerprint, and the run is all or nothing.

    Attributes:
        site: the folder's files and records.
        progress: where handlers keep what a resumed run needs; removed when the run is finished.
        problems: the cases that could not be used, with the reasons; handlers fill it.
    """

    @checked
    def __init__(
        self,
        name: str,
        inputs: Mapping[str, Any],
        output_dir: Location | None = None,
        overwrite: bool = False,
        redo: bool = False,
        stages_share: Sequence[str] | None = None,
        config: Mapping[str, Any] | None = None,
        grows: bool = False,
    ) -> None:
        self.inputs, self.overwrite, self.redo, self.grows = inputs, overwrite, redo, grows
        self.cohort: Cohort = inputs["data"]
        self.has_stages = stages_share is not None
        if self.has_stages and distributed.processes() > 1:
            raise InputError("a chain or a study runs in one process; under torchrun, run its stages one by one")
        config = {key: value for key, value in (config or {}).items() if key != "_meta_"}
        described = {key: item.describe() for key, item in inputs.items()}
        if not grows:
            described["data"] |= {"sha256": self.cohort.content_hash(), "processes": distributed.processes()}
        counted = deciding(config, grows) if stages_share is None else {key: config.get(key) for key in stages_share}
        identity = [name, described | ({"data": None} if grows else {}), counted]
        self.fingerprint = digest(identity)

        packages = {package: version(package) for package in ("monai", "torch", "numpy", "nibabel")}
        self.record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "bundle": name,
            "fingerprint": self.fingerprint,
            "status": "running",
            "request": "overwrite" if overwrite else "redo" if redo else None,
            "generation": 0,
            "working_dir": str(Path.cwd()),
            "versions": {"custom_components": __version__, "python": platform.python_version(), **packages},
            **described,
            "settings": {key: value for key, value in config.items() if not is_component(value)},
            "components": {key: value for key, value in config.items() if is_component(value)},
        }
        if self.cohort.has_dicom:  # An export's folders are named after patients.
            self.record["settings"] |= {key: CONCEALED for key in ("dataset_dir", "val_dir") if config.get(key)}
            self.record["prepared_dir"] = str(self.cohort.prepared_dir)
            if Path.cwd().is_relative_to(self.cohort.location.resolve()):
                self.record["working_dir"] = ""
        self.path = Path(output_dir or self._default_path()).absolute()
        self.site, self.progress = Site(self.path), self.path / PROGRESS
        self.problems: dict[str, str] = {}
        if grows:
            self.cohort.cases = self.site.with_known_names(self.cohort.cases)

    def execute(self, build_engine: Callable[[], Any], is_stage: bool = False) -> None:
        """Run the engine here, unless that has been done. A stage of a chain or a study replaces another run."""
        earlier = self._earlier_run(is_stage)
        if self._is_finished(earlier, is_stage):
            return
        self._set_generation(earlier)
        if not self.has_stages:
            unseen = [case for case in self.cohort.cases if not (self.grows and self.site.current(case))]
            self.cohort.announce_problems(unseen, self.record["settings"].get("allow_missing", False))
        engine = build_engine()  # first, so that a bad setting does not cost the old results
        distributed.barrier()
        if distributed.rank():  # The first process looks after the folder.
            distributed.barrier()
            engine.run()
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self.path / LOCK, blocking=False):
                if not self._is_finished(earlier := self._earlier_run(is_stage), is_stage):  # it may be, by now
                    self._run(engine, earlier)
        except filelock.Timeout:
            raise InputError(f"another run is using output_dir {self.path}") from None

    def finished(self, case: Case) -> Record | None:
        """The case's record, unless its scans have changed or it is to be redone."""
        record = self.site.current(case)
        return None if record and self.redo and record["generation"] < self.record["generation"] else record

    def new_record(self, case: Case) -> Record:
        return {"case": case.name, "scan_key": self.site.scan_key(case), "generation": self.record["generation"]}

    def write_table(self, name: str, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
        with self.site.writing(name) as path:
            write_table(path, columns, rows)

    def write_report(self, page: str, title: str, **content: Any) -> None:
        """Render the template ``page`` as this run's ``report.html``, and list the unused images in ``unused.csv``."""
        unused = [{"file": str(path), "reason": reason} for path, reason in self.cohort.unused.items()]
        if unused:
            self.write_table("unused.csv", ("file", "reason"), unused)
            logger.warning("%d images were not used; %s says why.", len(unused), self.path / "unused.csv")
        else:
            self.site.remove("unused.csv")
        if self.cohort.prepared.refresh_views() or self.cohort.is_prepared:
            folder = self.cohort.location if self.cohort.is_prepared else self.cohort.prepared_dir
            content["preparation"] = Path(os.path.relpath(folder / "report.html", self.path)).as_posix()
        with self.site.writing("report.html") as path:
            write_report(path, page, title=title, record=self.record, problems=self.problems, unused=unused, **content)

    def _default_path(self) -> Path:
        """A growing site's folder is named after the path of its scans, so that the same command finds it again."""
        parent = Path("outputs", self.record["bundle"])
        if not self.grows or self.cohort.is_phantoms:
            return parent / self.fingerprint
        scans = self.cohort.location.resolve()
        self.record["home"] = home = digest([self.fingerprint, str(scans)])
        if not self.has_stages:
            return parent / home
        for file in sorted(parent.glob("*/run.json"), key=lambda file: -file.stat().st_mtime):
            run = _read_run(file)  # A chain of format 1 may be waiting under another name.
            is_older = run.get("format_version") == 1 and Path(run["settings"]["dataset_dir"] or "").resolve() == scans
            if run.get("home") == home or is_older:
                return file.parent
        return parent / home

    def _earlier_run(self, is_stage: bool) -> dict[str, Any]:
        """The record of the run that the folder holds, if this one may go there."""
        earlier = _read_run(self.path / "run.json")
        if "fingerprint" not in earlier:
            if foreign := [name for name in (*_PRODUCTS, "run.json") if (self.path / name).exists()]:
                raise InputError(
                    f"output_dir already holds {self.path / foreign[0]}, which no run wrote; choose another output_dir"
                )
            return {}
        if earlier["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later release of this package; upgrade to use it")
        is_chain = self.grows and self.has_stages  # Its selection outlasts overwrite.
        if (self.overwrite and not is_chain) or earlier["fingerprint"] is None:
            return earlier
        if self.grows:
            self._check_growth(earlier, is_stage)
        elif earlier["fingerprint"] != self.fingerprint and not is_stage:
            raise InputError(f"output_dir {self.path} holds a run with other scans, weights or settings; {_ELSEWHERE}")
        return earlier

    def _check_growth(self, earlier: Mapping[str, Any], is_stage: bool) -> None:
        """New cases may get another model or method than the earlier ones did, but a run must have an effect."""
        now, then = (
            {"bundle": run["bundle"], "phantoms": run["data"]["phantoms"]}
            | {key: run["settings"].get(key) for key in FIXED}
            for run in (self.record, earlier)
        )
        if is_stage:
            then["bundle"] = now["bundle"]
        for key, value in then.items():
            if json.dumps(value) != json.dumps(now[key], default=str):
                advice = "choose another output_dir" if self.has_stages else _ELSEWHERE
                raise InputError(f"output_dir {self.path} holds results with {key} {value}, not {now[key]}; {advice}")
        is_changed = earlier["fingerprint"] != self.fingerprint and earlier["format_version"] == FORMAT_VERSION
        if not is_changed or self.redo or self.has_stages or self.record["settings"].get("round"):
            return
        if not is_stage and all(map(self.site.current, self.cohort.cases)):
            raise InputError(
                f"output_dir {self.path} holds results for all these cases, from other weights or settings; "
                "make them again with --redo true, or choose another output_dir"
            )

    def _is_finished(self, earlier: Mapping[str, Any], is_stage: bool) -> bool:
        is_same = (earlier.get("fingerprint"), earlier.get("status")) == (self.fingerprint, "finished")
        if self.overwrite or self.grows or self.has_stages or not is_same:
            return False
        for name in earlier["files"]:
            if not (self.path / name).exists() and not name.startswith("drafts/"):  # annotators move those
                if is_stage:
                    return False
                raise InputError(f"the finished run in {self.path} has lost {name}; --overwrite true repeats the run")
        logger.info("This is already finished; --overwrite true repeats it.")
        self.problems = earlier["problems"]
        shutil.rmtree(self.progress, ignore_errors=True)
        return True

    def _resumes(self, earlier: Mapping[str, Any]) -> bool:
        is_same = (earlier.get("fingerprint"), earlier.get("status")) == (self.fingerprint, "running")
        return is_same and (not self.grows or earlier.get("request") == self.record["request"])

    def _set_generation(self, earlier: Mapping[str, Any]) -> None:
        """Each request to redo starts a generation; the records of earlier ones are then out of date."""
        self.record["generation"] = earlier.get("generation", 0)
        if self.redo and not self._resumes(earlier):
            self.record["generation"] += 1

    def _run(self, engine: Any, earlier: Mapping[str, Any]) -> None:
        started = time.monotonic()
        self._set_generation(earlier)
        if earlier.get("format_version") == 1:
            migrate(self.site, earlier, self.cohort.cases)
        was_clearing = earlier and earlier["fingerprint"] is None
        if not self._resumes(earlier) and (self.overwrite or was_clearing or not self.grows):
            self._clear()
        write_json(self.path / "run.json", self.record)
        if self.grows:
            write_sources(self.path, self.cohort.cases)
        distributed.barrier()
        engine.run()
        self.site.save_hashes()
        seconds = round(time.monotonic() - started, 1)
        self.record |= {"status": "finished", "seconds": seconds, "problems": self.problems}
        if not self.grows:
            self.record["files"] = [name for name in self._products() if self.site.is_ours(name)]
        write_json(self.path / "run.json", self.record)
        shutil.rmtree(self.progress, ignore_errors=True)

    def _products(self) -> list[str]:
        return [file for name in _PRODUCTS for file in self.site.listing(name)]

    def _clear(self) -> None:
        for key, item in self.inputs.items():
            for place in paths(key, item.location):
                if any(place.resolve().is_relative_to(self.path.resolve() / name) for name in _PRODUCTS):
                    raise InputError(f"overwriting would remove this run's own {key}, {place}; use another output_dir")
        if (self.path / "selection.json").exists():
            handed_out = [*self.site.listing("drafts"), "selection.csv"]
            if edited := next(filter(self.site.is_edited, handed_out), None):
                raise InputError(
                    f"{self.path / edited} was edited or added, so this selection is in use and is not overwritten; "
                    "ask for another round, or use another output_dir"
                )
        if (self.path / "run.json").exists():  # If this is interrupted, what remains is no run's to resume.
            write_json(self.path / "run.json", {"format_version": FORMAT_VERSION, "fingerprint": None})
        for name in _PRODUCTS:
            self.site.remove(name)
        self.site.forget()
        shutil.rmtree(self.progress, ignore_errors=True)


def _read_run(file: Path) -> dict[str, Any]:
    """Nothing, if the file is absent or is not one of ours."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}
