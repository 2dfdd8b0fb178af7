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
from custom_components.cases import Case, find_cases, survey, write_phantoms
from custom_components.cases.checks import check_headers, check_label
from custom_components.errors import CaseRefusedError, InputError, summarise_problems
from custom_components.files import digest, file_hash
from custom_components.imaging.shifts import SiteShift
from custom_components.sites.owned import OwnedFiles
from custom_components.sites.site import Site

logger = logging.getLogger(__name__)


class Cohort:
    """The cases in ``dataset_dir``, sorted by name, which is the order of an adaptation stream.

    Args:
        dataset_dir: a folder or a data list. Without it, phantoms are generated.
        label_scheme: see ``find_cases``.
        sequence_order: see ``find_cases``.
        phantoms: how many to generate.
        phantom_site: the simulated site that they come from, if any.
        labels: False hides the label files, from the run and from its fingerprint.
        needs_labels: a case without a usable label is a problem worth announcing.
        only: the names of the cases to use, in the order wanted.
        names_from: an output folder, whose cases keep the names that they have there.

    Attributes:
        unused: the images that belong to no case, with the reasons.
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
    ) -> None:
        self.is_phantoms, self.phantom_site = dataset_dir is None, phantom_site
        if dataset_dir is None:
            logger.info("No dataset_dir was given: running on %d generated phantoms, not on real scans.", phantoms)
            self._scratch = tempfile.TemporaryDirectory()
            dataset_dir, label_scheme = self._scratch.name, None
            write_phantoms(Path(dataset_dir), phantoms, site=SiteShift(phantom_site) if phantom_site else None)
        self.location, self.needs_labels = Path(dataset_dir), needs_labels
        self.cases, self.unused = survey(self.location, label_scheme, sequence_order)
        if names_from is not None:
            self.cases = Site(names_from).with_known_names(self.cases)
        if not labels:
            self.cases = [replace(case, label=None, label_scheme=None) for case in self.cases]
        if only is not None:
            by_name = {case.name: case for case in self.cases}
            if unknown := [name for name in only if name not in by_name]:
                raise InputError(f"there is no case {unknown[0]!r} in {self.location}")
            self.cases = [by_name[name] for name in only]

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
            try:
                self.validation = find_cases(val_dir, label_scheme, sequence_order)
            except InputError as error:
                raise InputError(f"val_dir: {error}") from None
        reserved = {source.path.resolve() for case in self.validation for source in case.images.values()}
        self.training = [
            case
            for case in self.cases
            if case not in self.validation and reserved.isdisjoint(s.path.resolve() for s in case.images.values())
        ]
        if not self.training:
            raise InputError(f"{self.location} has no case left for training once those for validation are set aside")
        self.cases = self.training + self.validation


def _content(case: Case) -> list[Any]:
    roles = [(sequence, source.volume) for sequence, source in case.images.items()]
    hashes = [file_hash(path) if os.access(path, os.R_OK) and path.is_file() else None for path in case.files]
    return [case.name, case.label_scheme, case.problem is None, roles, hashes]
