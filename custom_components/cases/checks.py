"""Reasons to refuse a case. Each message gives the cause and the remedy."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from custom_components.cases.case import Case
from custom_components.cases.geometry import Geometry
from custom_components.cases.nifti import count_volumes, open_nifti
from custom_components.cases.skull import skull_share
from custom_components.errors import CaseRefusedError
from custom_components.imaging.boxes import Box
from custom_components.regions import SEQUENCES

MAX_BRAIN_ML = 2400  # the largest of 67 BraTS brains has 1,924 ml
MAX_BRAIN_MM = 320
MAX_SKULL_SHARE = 0.75  # a head has about 1, and none of 71 stripped brains has 0.5
RAW_SCANS = "see docs/raw-scans.md"
MIN_OVERLAP = 0.8  # of the smaller brain, which admits a smaller field of view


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
        if source.volume is None and (count := (*image.shape, 1)[3]) > 1:
            raise CaseRefusedError(f"{source.path} holds {count} volumes; expected the one of {sequence}")
        grids[sequence] = Geometry.of(image)
    for first, second in itertools.combinations(grids, 2):
        one, other = case.images[first], case.images[second]
        if one.volume == other.volume and one.path.samefile(other.path):
            raise CaseRefusedError(f"{first} and {second} are the same image; give each sequence its own scan")
        if not grids[first].meets(grids[second]):
            raise CaseRefusedError(f"{first} and {second} lie apart in space; register the sequences: {RAW_SCANS}")
    return grids


def check_label(case: Case) -> Path:
    """The case's label file, if its header is that of a label map."""
    if case.label is None:
        raise CaseRefusedError(f"no single label file was found, such as {case.name}-seg.nii.gz")
    if (count := count_volumes(case.label)) > 1:
        raise CaseRefusedError(f"{case.label} holds {count} volumes; expected one label map")
    return case.label


def check_extent(box: Box, geometry: Geometry) -> None:
    extent = max((side.stop - side.start) * mm for side, mm in zip(box, geometry.spacing, strict=True))
    if extent > MAX_BRAIN_MM:
        raise CaseRefusedError(
            f"the signal spans {extent:.0f} mm, which is no brain; check the voxel size, or skull-strip: {RAW_SCANS}"
        )


def check_scan(volumes: Mapping[str, np.ndarray], geometry: Geometry) -> None:
    """Check that sequences on one grid, with zero background, show one skull-stripped brain."""
    brains = {sequence: volume != 0 for sequence, volume in volumes.items()}
    sizes = {sequence: int(np.count_nonzero(brain)) for sequence, brain in brains.items()}
    for sequence, size in sizes.items():
        if size * geometry.voxel_ml > MAX_BRAIN_ML or size > 0.95 * np.prod(geometry.shape):
            raise CaseRefusedError(
                f"{sequence} has signal in {size * geometry.voxel_ml:.0f} ml, {size / np.prod(geometry.shape):.0%} of "
                f"the image, so the skull seems to be still on; skull-strip the scans: {RAW_SCANS}"
            )
        # In a z-scored T2, white matter is as dark as bone.
        share = 0 if sequence == "T2" else skull_share(volumes[sequence], geometry.spacing, sequence == "T1")
        if share > MAX_SKULL_SHARE:
            raise CaseRefusedError(
                f"{share:.0%} of the surface in {sequence} looks like scalp and bone, so the skull seems to be still "
                f"on; skull-strip the scans: {RAW_SCANS}"
            )
    for first, second in itertools.combinations(volumes, 2):
        overlap = np.count_nonzero(brains[first] & brains[second]) / max(min(sizes[first], sizes[second]), 1)
        if overlap < MIN_OVERLAP:
            raise CaseRefusedError(
                f"the brains in {first} and {second} overlap by only {overlap:.0%}; register the sequences: {RAW_SCANS}"
            )
        if sizes[first] == sizes[second] and np.array_equal(volumes[first], volumes[second]):
            raise CaseRefusedError(f"{first} and {second} are the same image; give each sequence its own scan")
