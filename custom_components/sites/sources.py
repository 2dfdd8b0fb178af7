"""Where a site's scans lie, so that a viewer finds them without the run's command or its working folder."""

import os
from collections.abc import Sequence
from pathlib import Path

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
    """Scans inside the output folder get relative paths, so that it can be moved."""
    top = top_folder(folder)

    def place(path: Path) -> str:
        path = path.absolute()
        return Path(os.path.relpath(path, folder)).as_posix() if path.is_relative_to(top) else str(path)

    entries = {
        case.name: {
            "images": {sequence: [place(source.path), source.volume] for sequence, source in case.images.items()},
            **{key: getattr(case, key) for key in ("problem", "patient", "visit")},
        }
        for case in cases
    }
    if not (folder / SOURCES).exists() or read_json(folder / SOURCES) != entries:
        write_json(folder / SOURCES, entries)


def read_sources(folder: Path) -> dict[str, Case]:
    """The last run's cases, by name and without labels."""
    cases = {}
    for name, entry in read_json(folder / SOURCES).items():
        images = {sequence: Source(folder / path, volume) for sequence, (path, volume) in entry.pop("images").items()}
        cases[name] = Case(name, images, **entry)
    return cases
