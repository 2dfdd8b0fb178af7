"""Choices of memory, layout and threads that make large convolutions fast and keep them fed."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_Item = TypeVar("_Item")
_Layered = TypeVar("_Layered", torch.Tensor, nn.Module)


def keep_freed_memory() -> None:
    """Let glibc reuse freed memory instead of mapping, zeroing and unmapping pages for every large tensor.

    It holds for the rest of the process, and does nothing with another C library.
    """
    if _GLIBC:
        # Each new shape leaves small kernels in oneDNN's two caches, between the large blocks, which then fragment.
        for variable in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
            os.environ.setdefault(variable, "128")
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Hand freed pages back to the system, which keeps a long stream's memory flat.

    A small tensor that outlives a large one can take a few bytes next to it, which leaves the gap just too short
    for the next aligned tensor of that size. Keeping a summary of each case would so cost a large tensor a case.
    """
    if _GLIBC:
        _GLIBC.malloc_trim(0)


class MemoryBound:
    """Call it after each case. It releases freed memory once the process holds a tenth more than after the first.

    Cases differ in size, so kept memory fragments and grows. Releasing it after every case would be slow.
    """

    def __init__(self) -> None:
        self._needed: int | None = None

    def __call__(self) -> None:
        if not _GLIBC:
            return
        resident = int(Path("/proc/self/statm").read_bytes().split()[1])
        if self._needed is None:
            self._needed = resident
        elif resident > 1.1 * self._needed:
            release_freed_memory()


def one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yield ``items``, of which a thread makes the next while the caller works on the last."""
    end: Any = object()
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, items, end)
        while (item := pending.result()) is not end:
            pending = pool.submit(next, items, end)
            yield item


def in_threads(work: Callable[[_Item], Any], items: Sequence[_Item]) -> None:
    """Give each of torch's threads whole items. That is quicker than sharing out each of many small operations."""
    threads = torch.get_num_threads()
    if min(threads, len(items)) == 1:
        for item in items:
            work(item)
        return
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, items))
    finally:
        torch.set_num_threads(threads)


def channels_last(item: _Layered) -> _Layered:
    """Store a batch, or (in place) a network's kernels, with the channel axis innermost."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    if isinstance(item, torch.Tensor):
        return item.contiguous(memory_format=layouts.get(item.ndim, torch.contiguous_format))
    for parameter in item.parameters():
        parameter.data = channels_last(parameter.data)
    return item
