"""The cases of a run: the user's, or phantoms."""

import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom_components.arguments import Count, Location, Natural, checked
from custom_components.cases import Case, write_phantoms
from custom_components.cases.checks import check_headers, check_label
from custom_components.cases.discovery import survey_with_dicom
from custom_components.errors import CaseRefusedError, InputError, summarise_problems
from custom_components.files import digest, file_hash
from custom_components.imaging.shifts import SiteShift
from custom_components.preparation.extra import INSTALL, has_extra
from custom_components.sites.owned import OwnedFiles
from custom_components.sites.prepared import BUNDLE, PREPARED, PreparedScans
from custom_components.sites.site import Site

logger = logging.getLogger(__name__)


class Cohort:
    """The cases in ``dataset_dir``, sorted by name, which is the order of an adaptation stream.

    Args:
        dataset_dir: a folder, a data list, a zip of DICOM, or a folder of prepared scans. Without it, phantoms are
            generated. DICOM is prepared here and now, and raw NIfTI when it is first read.
        label_scheme: see ``find_cases``.
        sequence_order: see ``find_cases``.
        phantoms: how many to generate.
        phantom_site: the simulated site that they come from, if any.
        labels: False hides the label files, from the run and from its fingerprint.
        needs_labels: a case without a usable label is a problem worth announcing.
        only: the names of the cases to use, in the order wanted.
        names_from: an output folder, whose cases keep the names that they have there.
        prepared_dir: where prepared scans are kept. By default ``prepared`` in ``output_dir``, or else a folder in
            ``outputs/scan_preparation`` that follows ``dataset_dir``.
        output_dir: that of the run. The launcher fills it in, as it does ``allow_missing``.
        allow_missing: prepare a DICOM examination that lacks one sequence.
        prepare_again: prepare DICOM afresh, even if it is unchanged.

    Attributes:
        unused: the images that belong to no case, with the reasons.
        has_dicom: if so, paths into ``dataset_dir`` may name patients.
    """

    @checked
    def __init__(
        self,
        dataset_dir: Location | None = None,
        label_scheme: str | None = None,
        sequence_order: str | Sequence[str] | None = None,
        phantoms: Count = 4,
        phantom_site: str | None = None,
        labels: bool = True,
        only: Sequence[str] | None = None,
        needs_labels: bool = False,
        names_from: Location | None = None,
        prepared_dir: Location | None = None,
        output_dir: Location | None = None,
        allow_missing: bool = False,
        prepare_again: bool = False,
    ) -> None:
        self.is_phantoms, self.phantom_site = dataset_dir is None, phantom_site
        if dataset_dir is None:
            logger.info("No dataset_dir was given: running on %d generated phantoms, not on real scans.", phantoms)
            self._scratch = tempfile.TemporaryDirectory()
            dataset_dir, label_scheme = self._scratch.name, None
            write_phantoms(Path(dataset_dir), phantoms, site=SiteShift(phantom_site) if phantom_site else None)
        self.location, self.needs_labels = Path(dataset_dir), needs_labels
        default = Path(output_dir, PREPARED) if output_dir else Path("outputs", BUNDLE, digest(self.location.resolve()))
        self.prepared = PreparedScans(prepared_dir or default)
        self.allow_missing, self._prepare_again, self.has_dicom = allow_missing, prepare_again, False
        self.cases, self.unused = self._find(self.location, self.prepared, label_scheme, sequence_order)
        if names_from is not None:
            self.cases = Site(names_from).with_known_names(self.cases)
        if not labels:
            self.cases = [replace(case, label=None, label_scheme=None) for case in self.cases]
        if only is not None:
            by_name = {case.name: case for case in self.cases}
            if unknown := [name for name in only if name not in by_name]:
                raise InputError(f"there is no case {unknown[0]!r} in {self.place}")
            self.cases = [by_name[name] for name in only]

    @property
    def prepared_dir(self) -> Path:
        return self.prepared.path

    @property
    def is_prepared(self) -> bool:
        """Whether ``dataset_dir`` is itself a folder of prepared scans."""
        return PreparedScans.is_one(self.location)

    @property
    def labels_dir(self) -> Path:
        """A folder with the cases' labels as images, which can stand in for annotations."""
        return self.prepared_dir if self.has_dicom else self.location

    @property
    def place(self) -> str:
        """``location``, for a message."""
        return "dataset_dir" if self.has_dicom else str(self.location)

    def _find(
        self, location: Path, store: PreparedScans, label_scheme: str | None, sequence_order: str | Sequence[str] | None
    ) -> tuple[list[Case], dict[Path, str]]:
        if PreparedScans.is_one(location):
            return PreparedScans(location).cases(), {}
        (cases, unused), dicom = survey_with_dicom(location, label_scheme, sequence_order)
        if not self.is_phantoms:
            cases = [replace(case, preparer=store, raw_label=case.label) for case in cases]
        if not dicom:
            return cases, unused
        self.has_dicom = True
        if not has_extra():
            problem = f"reading the DICOM files in dataset_dir needs more libraries; {INSTALL}"
            if all(case.problem for case in cases):
                raise InputError(problem)
            return [*cases, Case("dicom", {}, problem=problem)], unused
        from custom_components.sites.export import Export  # needs the extra

        export = Export(store, location.absolute(), dicom, self.allow_missing, self._prepare_again)
        converted = export.update()
        if not cases and not converted:
            raise InputError(f"dataset_dir has no MR examination; {store.path / 'series.csv'} lists what it has")
        conceal = export.concealer()
        for number, case in enumerate(cases):  # Other files in an export may be named after its patients.
            if case.problem:
                name = case.name if conceal(case.name) == case.name else f"other-{number + 1}"
                cases[number] = Case(name, {}, problem=conceal(case.problem))
        unused = {Path(conceal(str(path))): conceal(reason) for path, reason in unused.items()}
        return sorted(cases + converted, key=lambda case: case.name), unused

    def keep_phantoms(self, folder: OwnedFiles) -> None:
        """Put generated scans beside the results, so that these can be viewed over them."""
        if self.is_phantoms:
            with folder.writing("phantoms") as path:
                shutil.copytree(self.location, path)

    @checked
    def announce_problems(self, cases: Sequence[Case], allow_missing: bool = False) -> None:
        """Log at once every problem that names and headers show. The run still reports each in its place."""
        problems = {}
        for case in cases:
            try:
                check_headers(case, allow_missing)
                if self.needs_labels:
                    check_label(case)
            except CaseRefusedError as error:
                problems[case.name] = str(error)
        if problems:
            summary = summarise_problems(problems)
            logger.warning("%d of the %d cases cannot be used:\n%s", len(problems), len(self.cases), summary)

    def describe(self) -> dict[str, Any]:
        return {"cases": len(self.cases), "phantoms": self.is_phantoms}

    def content_hash(self) -> str:
        """Covers the cases' names and their files' content, not their paths."""
        with ThreadPoolExecutor(4) as pool:
            return digest(list(pool.map(_content, self.cases)))


class TrainingCohort(Cohort):
    """Cases for ``training`` and for ``validation``: those of ``val_dir``, or else a fifth of the cohort."""

    @checked
    def __init__(
        self,
        dataset_dir: Location | None = None,
        val_dir: Location | None = None,
        label_scheme: str | None = None,
        sequence_order: str | Sequence[str] | None = None,
        phantoms: Count = 10,
        seed: Natural = 0,
        **cohort: Any,
    ) -> None:
        super().__init__(dataset_dir, label_scheme, sequence_order, phantoms, needs_labels=True, **cohort)
        if val_dir is None:
            held_out = np.random.default_rng(seed).permutation(len(self.cases))[: max(1, len(self.cases) // 5)]
            self.validation = [self.cases[index] for index in sorted(held_out)]
        else:
            store = PreparedScans(self.prepared_dir / "validation")  # Its cases may have the same names.
            try:
                self.validation = self._find(Path(val_dir), store, label_scheme, sequence_order)[0]
            except InputError as error:
                raise InputError(f"val_dir: {error}") from None
        reserved = {source.path.resolve() for case in self.validation for source in case.images.values()}
        self.training = [
            case
            for case in self.cases
            if case not in self.validation and reserved.isdisjoint(s.path.resolve() for s in case.images.values())
        ]
        if not self.training:
            raise InputError(f"{self.place} has no case left for training once those for validation are set aside")
        self.cases = self.training + self.validation


def _content(case: Case) -> list[Any]:
    roles = [(sequence, source.volume) for sequence, source in case.images.items()]
    hashes = [file_hash(path) if os.access(path, os.R_OK) and path.is_file() else None for path in case.files]
    return [case.name, case.label_scheme, case.problem is None, roles, hashes]
