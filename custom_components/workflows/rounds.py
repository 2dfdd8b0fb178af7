"""The config keys that name rounds of selection and annotation."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom_components.annotation import Annotations, Kept, SelectedSlice, Selection, read_selection
from custom_components.arguments import Location, Natural, checked, paths
from custom_components.cases import Case, read_scan
from custom_components.errors import InputError
from custom_components.sites import Cohort, Site
from custom_components.sites.owned import STORE
from custom_components.training.methods import slice_learner

logger = logging.getLogger(__name__)
Locations = Location | Sequence[Location]


class EarlierSelections:
    """The (case, slice) pairs of the rounds before, which a selector counts as chosen."""

    def __init__(self, cohort: Cohort, earlier_selections: Locations | None = None) -> None:
        files = paths("earlier_selections", earlier_selections)
        self.location = files[0] if files else None
        self.pairs = sorted({(item.case, item.slice) for file in files for item in read_selection(file).slices})
        if self.pairs and not {name for name, _ in self.pairs} & {case.name for case in cohort.cases}:
            raise InputError("earlier_selections names none of the cases in dataset_dir")

    def describe(self) -> dict[str, Any]:
        return {"slices": [f"{name}:{index}" for name, index in self.pairs]}


@checked
def load_annotations(
    cohort: Cohort,
    selection: Any,
    annotations_dir: Any,
    label_scheme: str | None = None,
    seed: int = 0,
    accept_drafts: bool = False,
    site: Location | None = None,
    method: str | None = None,
) -> Annotations:
    """The annotated slices of one round or several. On phantoms, what is not given is simulated.

    ``accept_drafts`` marks every slice as done, which makes pseudo-labels of uncorrected drafts. ``site`` is a
    chain's folder, which keeps the annotations that it has accepted, and whose own masks are none. For a source-free
    ``method`` nothing is read.
    """
    if method is not None and not slice_learner(method).needs_annotations:
        return Annotations(cohort.cases, [])
    selections = [read_selection(file) for file in paths("selection", selection)]
    if accept_drafts:
        selections = [one._replace(slices=[replace(item, done=True) for item in one.slices]) for one in selections]
    folders: list[Path] = paths("annotations_dir", annotations_dir)
    if cohort.is_phantoms:
        selections, folders = selections or [_random_slices(cohort, seed)], folders or [cohort.location]
    if not selections or not folders:
        raise InputError("adaptation needs selection, from rugs_selection, and annotations_dir, the corrected drafts")
    if len(folders) not in (1, len(selections)):
        raise InputError(
            f"there are {len(selections)} selections and {len(folders)} annotations_dir; give one for each"
        )
    label_scheme = None if accept_drafts else label_scheme  # drafts are in their own
    rounds = list(zip(selections, folders * len(selections), strict=False))
    return read_rounds(cohort.cases, rounds, label_scheme, site)


def read_rounds(
    cases: Sequence[Case], rounds: Sequence[tuple[Selection, Path]], label_scheme: str | None, site: Location | None
) -> Annotations:
    """The annotations of each selection in its folder, and those that the chain in ``site`` has kept."""
    kept = None if site is None else Path(site, STORE, "annotations")
    named = {*(item.case for one, _ in rounds for item in one.slices), *Kept(kept).names()}
    hashes = Site(rounds[0][0].folder or ".")
    scans = {case.name: hashes.scan_key(case) for case in cases if case.name in named}
    if site is None:
        return Annotations(cases, rounds, label_scheme, scans=scans)
    masks = [Path(site, stage, "masks") for stage in ("vista", "final")]
    masks += sorted(Path(site).glob(f"*/{STORE}/history/*"))
    return Annotations(cases, rounds, label_scheme, kept, scans, masks)


@checked
def _random_slices(cohort: Cohort, seed: Natural) -> Selection:
    logger.info("No selection was given: taking 5% of the phantoms' slices at random.")
    boxes = {case.name: read_scan(case).box[2] for case in cohort.cases}
    pool = [SelectedSlice(name, 2, index) for name, box in boxes.items() for index in range(box.start, box.stop)]
    return Selection([pool[row] for row in np.random.default_rng(seed).permutation(len(pool))[: len(pool) // 20]])
