"""Reasons to refuse a case from its names and headers. Each message gives the cause and the remedy."""

import itertools
from pathlib import Path

import numpy as np

from custom_components.cases.case import Case
from custom_components.cases.geometry import Geometry
from custom_components.cases.nifti import count_volumes, open_nifti, volumes_in
from custom_components.cases.skull import has_air
from custom_components.errors import CaseRefusedError
from custom_components.imaging.boxes import Box
from custom_components.regions import SEQUENCES

MAX_BRAIN_MM = 320
RAW_SCANS = "see docs/raw-scans.md"


def check_headers(case: Case, allow_missing: bool) -> dict[str, Geometry]:
    """Check what names and headers can tell, and return each sequence's grid."""
    if case.problem:
        raise CaseRefusedError(case.problem)
    missing = [sequence for sequence in SEQUENCES if sequence not in case.images]
    if missing and not (allow_missing and len(missing) == 1):
        found = ", ".join(sorted({source.path.name for source in case.images.values()}))
        remedy = "allow_missing admits one missing sequence at most" if missing[1:] else "add it, or set allow_missing"
        raise CaseRefusedError(f"no {' or '.join(missing)} was found beside {found}; {remedy}")
    grids = {}
    for sequence, source in case.images.items():
        image = open_nifti(source.path)
        if source.volume is None and (count := volumes_in(image)) > 1:
            raise CaseRefusedError(f"{source.path} holds {count} volumes; expected the one of {sequence}")
        grids[sequence] = Geometry.of(image)
    for first, second in itertools.combinations(grids, 2):
        one, other = case.images[first], case.images[second]
        if one.volume == other.volume and one.path.samefile(other.path):
            raise CaseRefusedError(f"{first} and {second} are the same image; give each sequence its own scan")
        if case.preparer is None and not grids[first].meets(grids[second]):
            raise CaseRefusedError(f"{first} and {second} lie apart in space; register the sequences: {RAW_SCANS}")
    return grids


def check_label(case: Case) -> Path:
    """The case's label file, if its header is that of a label map."""
    if case.label is None:
        raise CaseRefusedError(f"no single label file was found, such as {case.name}-seg.nii.gz")
    if (count := count_volumes(case.label)) > 1:
        raise CaseRefusedError(f"{case.label} holds {count} volumes; expected one label map")
    return case.label


class RawScansError(CaseRefusedError):
    """The case has to be registered or skull-stripped first."""


def check_extent(box: Box, geometry: Geometry, volume: np.ndarray) -> None:
    extent = max((side.stop - side.start) * mm for side, mm in zip(box, geometry.spacing, strict=True))
    if extent > MAX_BRAIN_MM:
        raise (RawScansError if has_air(volume) else CaseRefusedError)(
            f"the signal spans {extent:.0f} mm, which is no brain; check the voxel size, or skull-strip: {RAW_SCANS}"
        )
