"""Keeps a long stream's memory flat."""

import ctypes
import platform

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_freed_memory() -> None:
    """Hand freed pages back to the system. It does nothing with a C library other than glibc.

    A small tensor that outlives a large one can take a few bytes next to it, which leaves the gap just too short
    for the next aligned tensor of that size. Keeping a summary of each case would so cost a large tensor a case.
    """
    if _LIBC is not None:
        _LIBC.malloc_trim(0)
