"""Where a site's scans lie, so that a viewer finds them without the run's command or its working folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from custom_components.cases import Case, Source
from custom_components.files import read_json, write_json
from custom_components.sites.owned import STORE

SOURCES = Path(STORE, "sources.json")
#: The stages of a chain that write masks, the later one last.
MASK_STAGES = ("vista", "final")


def top_folder(folder: Path) -> Path:
    """The chain's folder if ``folder`` is one of its stages with masks, and else ``folder``."""
    run = folder.parent / "run.json"
    is_stage = folder.name in MASK_STAGES and run.is_file() and "chain" in read_json(run).get("components", ())
    return folder.parent if is_stage else folder


def write_sources(folder: Path, cases: Sequence[Case]) -> None:
    top = top_folder(folder)
    entries = {
        case.name: {key: getattr(case, key) for key in ("problem", "patient", "visit", "source_key")}
        | {"images": _entry(case.images, folder, top)}
        for case in cases
    }
    if not (folder / SOURCES).exists() or read_json(folder / SOURCES) != entries:
        write_json(folder / SOURCES, entries)


def read_sources(folder: Path) -> dict[str, Case]:
    """The last run's cases, by name and without labels."""
    entries = read_json(folder / SOURCES)
    return {name: Case(name, images_of(entry.pop("images"), folder), **entry) for name, entry in entries.items()}


def images_entry(images: Mapping[str, Source], folder: Path) -> dict[str, list[Any]]:
    """For a record in ``folder``. Scans inside the output folder get relative paths, so that it can be moved."""
    return _entry(images, folder, top_folder(folder))


def images_of(entry: Mapping[str, Sequence[Any]], folder: Path) -> dict[str, Source]:
    return {sequence: Source(folder / path, volume) for sequence, (path, volume) in entry.items()}


def _entry(images: Mapping[str, Source], folder: Path, top: Path) -> dict[str, list[Any]]:
    def place(path: Path) -> str:
        return Path(os.path.relpath(path, folder)).as_posix() if path.is_relative_to(top) else str(path)

    return {sequence: [place(source.path.absolute()), source.volume] for sequence, source in images.items()}
