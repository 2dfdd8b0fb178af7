"""A run's output folder: where it is, whose it is, and whether the run is finished."""

import hashlib
import json
import logging
import platform
import shutil
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import filelock

from custom_components import __version__
from custom_components.arguments import Location, checked
from custom_components.bundling.workflow import current_config
from custom_components.cases.discovery import OUTPUT_MARK
from custom_components.errors import InputError
from custom_components.files import write_json

FORMAT_VERSION = 1
logger = logging.getLogger(__name__)
#: Everything that a run may write, and so all that ``overwrite`` may remove.
_PRODUCTS = (
    *("masks", "bundle", "phantoms", "tensorboard", ".progress"),
    *("cases.csv", "metrics.csv", "curves.csv", "report.html"),
)
#: Settings that say where things are. What is there counts towards the fingerprint; the place does not.
_PLACES = {"bundle_root", "dataset_dir", "val_dir", "source_bundle", "output_dir", "overwrite"}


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
        overwrite: replace the results that the folder holds. An unfinished run with this fingerprint still resumes.

    Attributes:
        progress: where handlers keep what a resumed run needs; removed when the run is finished.
        problems: the cases that could not be used, with the reasons; handlers fill it.
    """

    @checked
    def __init__(
        self, name: str, inputs: Mapping[str, Input], output_dir: Location | None = None, overwrite: bool = False
    ) -> None:
        config = current_config()
        self.inputs, self.overwrite = inputs, overwrite
        described = {key: item.describe() for key, item in inputs.items()}
        identity = [__version__, described, {key: value for key, value in config.items() if key not in _PLACES}]
        self.fingerprint = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:12]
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

    def execute(self, build_engine: Callable[[], Any]) -> dict[str, str]:
        """Run the engine here, unless that has been done. Returns the cases that could not be used."""
        earlier = self._earlier_run()
        engine = None if self._is_finished(earlier) else build_engine()  # a bad setting must not cost old results
        if engine is None:
            logger.info("This run is already finished; --overwrite true repeats it.")
            self.problems = earlier["problems"]
        else:
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                with filelock.FileLock(self.path / OUTPUT_MARK, blocking=False):
                    self._run(engine)
            except filelock.Timeout:
                raise InputError(f"another run is using output_dir {self.path}") from None
        logger.info("Results: %s", self.path)
        return self.problems

    def _run(self, engine: Any) -> None:
        earlier, started = self._earlier_run(), time.monotonic()
        if (earlier.get("fingerprint"), earlier.get("status")) != (self.fingerprint, "running"):
            self._clear()
        write_json(self.path / "run.json", self.record)
        engine.run()
        files = [path for product in self._products() if product != self.progress for path in _files(product)]
        self.record |= {
            "status": "finished",
            "seconds": round(time.monotonic() - started, 1),
            "problems": self.problems,
            "files": sorted(path.relative_to(self.path).as_posix() for path in files),
        }
        write_json(self.path / "run.json", self.record)
        shutil.rmtree(self.progress, ignore_errors=True)

    def _earlier_run(self) -> dict[str, Any]:
        """The record of the run that the folder holds, if this one may go there."""
        file = self.path / "run.json"
        try:
            earlier = dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (ValueError, TypeError):
            earlier = {"fingerprint": None}
        if "fingerprint" not in earlier and (foreign := [*self._products(), *_files(file)]):
            raise InputError(f"output_dir already holds {foreign[0]}, which no run wrote; choose another output_dir")
        if earlier and earlier["fingerprint"] != self.fingerprint and not self.overwrite:
            raise InputError(
                f"output_dir {self.path} holds a run with other scans, weights or settings; "
                "choose another output_dir, or replace that run with --overwrite true"
            )
        return earlier

    def _is_finished(self, earlier: Mapping[str, Any]) -> bool:
        if self.overwrite or earlier.get("status") != "finished":
            return False
        if missing := [name for name in earlier["files"] if not (self.path / name).exists()]:
            raise InputError(f"the finished run in {self.path} has lost {missing[0]}; --overwrite true repeats the run")
        return True

    def _products(self) -> list[Path]:
        return [self.path / name for name in _PRODUCTS if (self.path / name).exists()]

    def _clear(self) -> None:
        for key, item in self.inputs.items():
            for product in self._products():
                if item.location and item.location.resolve().is_relative_to(product.resolve()):
                    raise InputError(
                        f"overwriting would remove this run's own {key}, {product}; use another output_dir"
                    )
        if self._products():  # If this is interrupted, what remains is no run's to resume or to call finished.
            write_json(self.path / "run.json", {"format_version": FORMAT_VERSION, "fingerprint": None})
        for product in self._products():
            shutil.rmtree(product) if product.is_dir() else product.unlink()


def _files(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]
