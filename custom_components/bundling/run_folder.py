"""A run's output folder: where it is, whose it is, and whether the run is finished."""

import hashlib
import json
import logging
import platform
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import filelock

from custom_components import __version__, distributed
from custom_components.arguments import Location, checked
from custom_components.bundling.workflow import current_config
from custom_components.cases.discovery import OUTPUT_MARK
from custom_components.errors import InputError
from custom_components.files import file_hash, write_json
from custom_components.models.configs import PLACES
from custom_components.reports import write_report

FORMAT_VERSION = 1
logger = logging.getLogger(__name__)
#: Everything that a run may write, and so all that ``overwrite`` may remove. Stages look after their own folders.
_PRODUCTS = (
    *("masks", "bundle", "drafts", "phantoms", "tensorboard", ".progress", "report.html", "selection.json"),
    *(f"{name}.csv" for name in ("cases", "metrics", "curves", "selection", "annotations", "scores", "comparison")),
)
#: What is at a place counts towards the fingerprint; the place does not.
_UNCOUNTED = {*PLACES, "bundle_root", "overwrite"}


class Input(Protocol):
    """Something that a run reads."""

    @property
    def location(self) -> Path | None: ...

    def describe(self) -> dict[str, Any]:
        """Facts for ``run.json``, which change whenever the content does."""


class RunFolder:
    """Gives each combination of inputs and settings its own folder, and keeps other runs out of it.

    Args:
        name: the bundle's name.
        inputs: what the run reads, by the names that ``run.json`` gives them.
        output_dir: by default ``outputs/<name>/<fingerprint>``.
        overwrite: replace the results that the folder holds, unless someone has edited them. An unfinished run with
            this fingerprint still resumes.
        stages_share: for a run made of stages, the only settings in its fingerprint. Such a run is always entered,
            and each stage decides for itself whether it is finished.

    Attributes:
        progress: where handlers keep what a resumed run needs; removed when the run is finished.
        problems: the cases that could not be used, with the reasons; handlers fill it.
    """

    @checked
    def __init__(
        self,
        name: str,
        inputs: Mapping[str, Input],
        output_dir: Location | None = None,
        overwrite: bool = False,
        stages_share: Sequence[str] | None = None,
    ) -> None:
        config = current_config()
        self.inputs, self.overwrite, self.has_stages = inputs, overwrite, stages_share is not None
        described = {key: item.describe() for key, item in inputs.items()}
        if distributed.processes() > 1:
            if self.has_stages:
                raise InputError("a chain or a study runs in one process; under torchrun, run its stages one by one")
            described["processes"] = {"count": distributed.processes()}
        counted = config.keys() - _UNCOUNTED if stages_share is None else stages_share
        identity = json.dumps([name, described, {key: config[key] for key in counted}], sort_keys=True, default=str)
        self.fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:12]
        self.path = Path(output_dir or Path("outputs", name, self.fingerprint)).absolute()
        self.progress = self.path / ".progress"
        self.problems: dict[str, str] = {}
        packages = {package: version(package) for package in ("monai", "torch", "numpy", "nibabel")}
        self.record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "bundle": name,
            "fingerprint": self.fingerprint,
            "status": "running",
            "versions": {"custom_components": __version__, "python": platform.python_version(), **packages},
            **described,
            "settings": {key: value for key, value in config.items() if "_target_" not in str(value)},
            "components": {key: value for key, value in config.items() if "_target_" in str(value)},
        }

    def execute(self, build_engine: Callable[[], Any], replace_others: bool = False) -> None:
        """Run the engine here, unless that has been done. ``replace_others`` overwrites only a different run."""
        if self._is_finished(self._earlier_run(replace_others)):
            return
        engine = build_engine()  # first, so that a bad setting does not cost the old results
        distributed.barrier()
        if distributed.rank():  # The first process looks after the folder.
            self._run(engine)
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self.path / OUTPUT_MARK, blocking=False):
                if not self._is_finished(earlier := self._earlier_run(replace_others)):  # it may be, by now
                    self._run_recorded(engine, earlier)
        except filelock.Timeout:
            raise InputError(f"another run is using output_dir {self.path}") from None

    def write_report(self, page: str, title: str, **content: Any) -> None:
        """Render the template ``page`` as this run's ``report.html``."""
        write_report(
            self.path / "report.html", page, title=title, record=self.record, problems=self.problems, **content
        )

    def _run(self, engine: Any) -> None:
        distributed.barrier()
        engine.run()

    def _run_recorded(self, engine: Any, earlier: Mapping[str, Any]) -> None:
        started = time.monotonic()
        if (earlier.get("fingerprint"), earlier.get("status")) != (self.fingerprint, "running"):
            self._clear(earlier)
        write_json(self.path / "run.json", self.record)
        self._run(engine)
        seconds = round(time.monotonic() - started, 1)
        self.record |= {"status": "finished", "seconds": seconds, "problems": self.problems, "files": self._hashes()}
        write_json(self.path / "run.json", self.record)
        shutil.rmtree(self.progress, ignore_errors=True)

    def _earlier_run(self, replace_others: bool) -> dict[str, Any]:
        """The record of the run that the folder holds, if this one may go there."""
        file = self.path / "run.json"
        try:
            earlier = dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (ValueError, TypeError):
            earlier = {}
        if "fingerprint" not in earlier and (foreign := [*self._products(), *filter(Path.exists, [file])]):
            raise InputError(f"output_dir already holds {foreign[0]}, which no run wrote; choose another output_dir")
        if earlier.get("fingerprint") not in (None, self.fingerprint) and not (self.overwrite or replace_others):
            raise InputError(
                f"output_dir {self.path} holds a run with other scans, weights or settings; "
                "choose another output_dir, or replace that run with --overwrite true"
            )
        return earlier

    def _is_finished(self, earlier: Mapping[str, Any]) -> bool:
        is_same = (earlier.get("fingerprint"), earlier.get("status")) == (self.fingerprint, "finished")
        if self.overwrite or self.has_stages or not is_same:
            return False
        for name in earlier["files"]:
            if not (self.path / name).exists() and not name.startswith("drafts/"):  # annotators move those
                raise InputError(f"the finished run in {self.path} has lost {name}; --overwrite true repeats the run")
        logger.info("This is already finished; --overwrite true repeats it.")
        self.problems = earlier["problems"]
        shutil.rmtree(self.progress, ignore_errors=True)
        return True

    def _products(self) -> list[Path]:
        return [self.path / name for name in _PRODUCTS if (self.path / name).exists()]

    def _hashes(self) -> dict[str, str]:
        products = [product for product in self._products() if product != self.progress]
        files = [file for product in products for file in (product, *product.rglob("[!.]*")) if file.is_file()]
        kept = [file for file in sorted(files) if "__pycache__" not in file.parts]
        return {file.relative_to(self.path).as_posix(): file_hash(file) for file in kept}

    def _clear(self, earlier: Mapping[str, Any]) -> None:
        products = self._products()
        for key, item in self.inputs.items():
            if item.location and any(item.location.resolve().is_relative_to(path.resolve()) for path in products):
                raise InputError(
                    f"overwriting would remove this run's own {key}, {item.location}; use another output_dir"
                )
        for name, digest in self._hashes().items() if "files" in earlier else ():
            if earlier["files"].get(name) != digest:
                raise InputError(
                    f"{self.path / name} was edited or added after its run, so it is not overwritten; "
                    "move it away, or use another output_dir"
                )
        if products:  # If this is interrupted, what remains is no run's to resume or to call finished.
            write_json(self.path / "run.json", {"format_version": FORMAT_VERSION, "fingerprint": None})
        for product in products:
            shutil.rmtree(product) if product.is_dir() else product.unlink()
