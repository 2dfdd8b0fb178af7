"""Reasons to refuse a case. Each message gives the cause and the remedy."""

import itertools
from collections.abc import Mapping

import numpy as np

from custom_components.cases.case import Case
from custom_components.cases.geometry import Geometry
from custom_components.errors import CaseRefusedError
from custom_components.regions import SEQUENCES

MAX_BRAIN_ML = 2400  # the largest of 67 BraTS brains has 1,924 ml
MIN_OVERLAP = 0.8  # of the smaller brain, which admits a smaller field of view


def check_names(case: Case, allow_missing: bool) -> None:
    """What can be told without opening a file."""
    if case.problem:
        raise CaseRefusedError(case.problem)
    missing = [sequence for sequence in SEQUENCES if sequence not in case.images]
    if missing and not (allow_missing and len(missing) == 1):
        found = ", ".join(sorted({source.path.name for source in case.images.values()}))
        remedy = "allow_missing admits one missing sequence at most" if missing[1:] else "add it, or set allow_missing"
        raise CaseRefusedError(f"no {' or '.join(missing)} was found beside {found}; {remedy}")


def check_scan(volumes: Mapping[str, np.ndarray], geometry: Geometry) -> None:
    """Check that sequences on one grid, with zero background, show one skull-stripped brain."""
    brains = {sequence: volume != 0 for sequence, volume in volumes.items()}
    sizes = {sequence: int(np.count_nonzero(brain)) for sequence, brain in brains.items()}
    for sequence, size in sizes.items():
        if size * geometry.voxel_ml > MAX_BRAIN_ML or size > 0.95 * np.prod(geometry.shape):
            raise CaseRefusedError(
                f"{sequence} has signal in {size * geometry.voxel_ml:.0f} ml, {size / np.prod(geometry.shape):.0%} of "
                "the image, so the skull seems to be still on; skull-strip the scans"
            )
    for first, second in itertools.combinations(volumes, 2):
        overlap = np.count_nonzero(brains[first] & brains[second]) / max(min(sizes[first], sizes[second]), 1)
        if overlap < MIN_OVERLAP:
            raise CaseRefusedError(
                f"the brains in {first} and {second} overlap by only {overlap:.0%}; register the sequences"
            )
        if sizes[first] == sizes[second] and np.array_equal(volumes[first], volumes[second]):
            raise CaseRefusedError(f"{first} and {second} are the same image; give each sequence its own scan")
