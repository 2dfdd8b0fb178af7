"""The state of training, in the words that Slicer's two bars read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom_components.files import read_json, write_json

#: The percentage at which segmenting the final masks starts. Training fills the bar up to there.
_TRAINED = 80


class TrainingStats:
    """Shared through files in ``folder``, since MONAI Label trains in a process of its own."""

    def __init__(self, folder: Path) -> None:
        self._result, self._running = folder / "trained.json", folder / "training.json"
        self._percent = 0

    def read(self) -> dict[str, Any]:
        """The last training's facts, and ``epoch``: how many percent of the current or last one are done."""
        stats = read_json(self._result) if self._result.exists() else {}
        if verdict := stats.get("verdict"):
            stats["best_metric"] = verdict["after" if verdict["use_after"] else "before"] or 0
        return stats | (read_json(self._running) if self._running.exists() else {})

    def start(self) -> None:
        self._write(0, "starting")

    def step(self, task: str, done: int, total: int) -> None:
        """A watcher of the chain's progress bars. What is segmented before training starts does not count."""
        if task in ("fine-tuning", "adapting"):
            percent = max(_TRAINED * done // total, 1)
        else:
            percent = _TRAINED + (99 - _TRAINED) * done // total if self._percent and task == "segmenting" else 0
        if percent > self._percent:
            self._write(percent, task)

    def finish(self, facts: Mapping[str, Any]) -> None:
        write_json(self._result, facts)
        self._write(100, "finished")

    def _write(self, percent: int, task: str) -> None:
        self._percent = percent
        write_json(self._running, {"epoch": percent, "total_epochs": 100, "task": task})
