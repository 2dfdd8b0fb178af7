"""Timing, and the table that it goes into."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

BUNDLES = Path(__file__).parents[1] / "bundles"


class Process(NamedTuple):
    seconds: float
    peak_gb: float


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The shortest of several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def python(*arguments: Any) -> Process:
    """Run a new Python process to its end."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(log.read())
    return Process(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def runner(config: Path, **settings: Any) -> Process:
    return python("-m", "monai.bundle", "run", "--config_file", config, *(f"--{k}={v}" for k, v in settings.items()))


def row(job: str, ours: float, reference: float | None = None, against: str = "", note: str = "") -> None:
    """Print our seconds beside a reference's, with how many times as fast ours is."""
    beside = f"{reference:9.3f} s {reference / ours:6.2f}×  {against}" if reference else ""
    print(f"{job:44}{ours:9.3f} s {beside} {note}".rstrip(), flush=True)
