"""Walking a folder of inputs, around the outputs of earlier runs."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from custom_components.errors import InputError

#: The lock of an output folder. It may be deleted when it is released, so the folder's records count too.
OUTPUT_MARK = ".run.lock"
_RECORDS = {"run.json": {"format_version", "fingerprint"}, "app/settings.json": {"dataset_dir", "slice_bundle"}}
_SYSTEM_FOLDERS = {"__MACOSX", "lost+found"}
_RESULT_FOLDERS = {"masks", "drafts", "uncertainty", "kept", "new", "workspaces"}


def walk(root: Path) -> Iterator[Path]:
    """The files in and below ``root``, without hidden folders and the outputs of runs."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be searched for cases: {error.strerror}")

    for folder, names in walk_folders(root, refuse):
        yield from (folder / name for name in names)


def walk_folders(root: Path, on_error: Callable[[OSError], None]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that ``walk`` visits, with its files' names."""
    for parent, folders, files in os.walk(root, followlinks=True, onerror=on_error):
        here = Path(parent)
        is_loop = here.is_symlink() and any(here.samefile(root / above) for above in here.relative_to(root).parents)
        is_output = _is_output(here, {*files, *folders})
        if is_loop or (is_output and here != root):
            folders.clear()
            continue
        skipped = _SYSTEM_FOLDERS | _RESULT_FOLDERS if is_output else _SYSTEM_FOLDERS
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in skipped)
        yield here, sorted(files)


def _is_output(folder: Path, names: Collection[str]) -> bool:
    present = (record for record in _RECORDS if record.split("/")[0] in names)
    return OUTPUT_MARK in names or any(_has_keys(folder / record, _RECORDS[record]) for record in present)


def _has_keys(path: Path, keys: set[str]) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):  # another program's file
        return False
    return isinstance(content, dict) and keys <= content.keys()
