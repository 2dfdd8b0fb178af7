"""Running the chain for the page, in a process of its own, and following its progress."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
from werkzeug.exceptions import Conflict

from custom_components.files import read_json, write_json
from custom_components.sites.owned import STORE
from custom_components.sites.run_folder import LOCK

_STAGE = re.compile(r"^Stage: (\w+)", re.MULTILINE)
_BAR = re.compile(r"^([\w -]+): +\d+%\|.*\| *(\d+)/(\d+) \[[\d:]+<([\d:]+|\?)", re.MULTILINE)
_ERROR = re.compile(r"^error: (.*)", re.MULTILINE | re.DOTALL)


class Job:
    """The run in the output ``folder``, whether the page or a terminal started it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.log = folder, folder / STORE / "job.log"
        self._process: subprocess.Popen | None = None
        self._starting = threading.Lock()
        self._scratch = tempfile.TemporaryDirectory()  # The config's dataset_dir may be named after a patient.
        self._config = Path(self._scratch.name, "config.json")

    def start(self, config: Mapping[str, Any], working_dir: Path) -> None:
        """Give a whole config to MONAI's runner, at a low priority so that the page stays quick."""
        with self._starting:
            if self.status()["state"] == "running":
                raise Conflict("A run is already using this folder.")
            configs = Path(config["bundle_root"], "configs")
            files = {"config_file": self._config, "meta_file": configs / "metadata.json"}
            files["logging_file"] = configs / "logging.conf"
            options = [f"--{key}={str(path)!r}" for key, path in files.items()]
            write_json(self._config, config)
            self.log.parent.mkdir(parents=True, exist_ok=True)
            packages = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
            with self.log.open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-u", "-m", "monai.bundle", "run", *options],
                    cwd=working_dir,
                    env=os.environ | {"PYTHONPATH": packages, "PYTHONIOENCODING": "utf-8:backslashreplace"},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),
                )
            if sys.platform != "win32":
                os.setpriority(os.PRIO_PROCESS, self._process.pid, 10)

    def close(self) -> None:
        """End the run that was started here. The next one resumes it."""
        if (process := self._process) is not None:
            process.terminate()
            process.wait()
            self._process = None

    def status(self) -> dict[str, Any]:
        """``state`` is ``running``, ``finished``, ``failed``, or ``stopped`` for a run that did not reach its end."""
        process, record = self._process, self.folder / "run.json"
        code = process and process.poll()
        if process and code is None:
            return {"state": "running", "is_ours": True} | read_progress(self._text())
        is_finished = record.exists() and read_json(record).get("status") == "finished"
        if not is_finished and self._is_locked():
            is_logged = self.log.exists() and self.log.stat().st_mtime >= record.stat().st_mtime
            return {"state": "running", "is_ours": False} | read_progress(self._text() if is_logged else "")
        if code and not (is_finished and record.stat().st_mtime > self._config.stat().st_mtime):
            error = _ERROR.search(self._text())
            return {"state": "failed", "error": error[1].strip() if error else f"{self.log} may say why"}
        return {"state": "finished" if is_finished else "stopped"}

    def _text(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    def _is_locked(self) -> bool:
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(self.folder / LOCK, blocking=False):
            return False
        return True


def read_progress(log: str) -> dict[str, Any]:
    r"""The chain's stage, and the last progress bar in it.

    >>> read_progress("Stage: adaptation\nfine-tuning:  25%|##  | 5/20 [00:25<01:15,  5.00s/step]")
    {'stage': 'adaptation', 'task': 'fine-tuning', 'done': 5, 'total': 20, 'seconds': 75}
    """
    *earlier, last = _STAGE.split(log)
    progress: dict[str, Any] = {"stage": earlier[-1] if earlier else None}
    if bars := _BAR.findall(last):
        task, done, total, left = bars[-1]
        parts = reversed(left.split(":"))
        seconds = None if left == "?" else sum(int(part) * 60**power for power, part in enumerate(parts))
        progress |= {"task": task, "done": int(done), "total": int(total), "seconds": seconds}
    return progress
