"""Finding a site's scans again."""

import functools
from pathlib import Path

from custom_components.cases import Case, find_cases
from custom_components.errors import InputError
from custom_components.files import read_json
from custom_components.sites import Site
from custom_components.sites.sources import SOURCES, read_sources

MOVED = "if the scans have moved, start the review command with --dataset_dir"


class Scans:
    """The cases of the last run in ``site``: where it noted them, or else in its ``dataset_dir`` or the one given."""

    def __init__(self, site: Site, dataset_dir: Path | None) -> None:
        self.site, self.dataset_dir = site, dataset_dir
        self._read = functools.lru_cache(maxsize=1)(self._find)

    def cases(self) -> dict[str, Case]:
        record = self.site.path / "run.json"
        files = (record, self.site.path / SOURCES)
        return self._read(*(file.exists() and file.stat().st_mtime_ns for file in files)) if record.exists() else {}

    def _find(self, *stamps: int) -> dict[str, Case]:
        path, run = self.site.path, read_json(self.site.path / "run.json")
        if "settings" not in run:  # A run is clearing the folder.
            return {}
        if run["data"]["phantoms"]:
            return self._search(path / "phantoms", None) if (path / "phantoms").exists() else {}
        order, is_noted = run["settings"].get("sequence_order"), (path / SOURCES).exists()
        if not is_noted and "working_dir" in run:  # The run is about to note them.
            return {}
        noted = read_sources(path) if is_noted else {}
        if is_noted and (self.dataset_dir is None or "prepared_dir" in run):  # DICOM is shown as it was prepared.
            return noted
        try:
            return noted | self._search(self.dataset_dir or Path(run["settings"]["dataset_dir"]).expanduser(), order)
        except InputError as error:
            raise InputError(f"{error}; {MOVED}") from None

    def _search(self, folder: Path, order: str | None) -> dict[str, Case]:
        return {case.name: case for case in self.site.with_known_names(find_cases(folder, None, order))}
