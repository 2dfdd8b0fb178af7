"""An annotation that comes back as a DICOM SEG. Its case is told by the series that it refers to, not by its name."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from custom_components.annotation.returned import Labels
from custom_components.cases import Case, Geometry
from custom_components.cases.checks import check_headers
from custom_components.cases.reading import reference_sequence
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError
from custom_components.preparation.extra import require_extra


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:  # It is reported as whatever its name makes it.
        return False


def case_of_seg(path: Path, cases: Iterable[Case]) -> str | None:
    """The name of the case that a SEG was drawn on. None for other DICOM files, such as images and reports."""
    require_extra(f"reading {path}")
    from custom_components.preparation.seg_reading import is_seg, open_dicom, quietly, referenced_series

    seg = open_dicom(path, pixels=False)
    with quietly():
        if not is_seg(seg):
            return None
        series = referenced_series(seg)
    names = [case.name for case in cases if any(source.uid() in series for source in case.dicom.values())]
    if not names:
        raise CaseRefusedError("this DICOM SEG refers to no series of these cases; it is another patient's, or damaged")
    if len(names) > 1:
        raise CaseRefusedError(f"this DICOM SEG refers to the images of both {names[0]} and {names[1]}")
    return names[0]


def read_seg_labels(path: Path, case: Case, geometry: Geometry, scheme: str) -> Labels:
    """Its values in ``scheme``. The selected slices are those of one sequence, so it has to be drawn on that."""
    from custom_components.preparation.seg_reading import open_dicom, read_seg
    from custom_components.preparation.volume import Grid

    sources = {name: source.headers() for name, source in case.dicom.items()}
    sequence, levels = read_seg(open_dicom(path), sources, str(path))
    if sequence != (reference := reference_sequence(check_headers(case, allow_missing=True))):
        raise CaseRefusedError(f"{path} was drawn on the {sequence}; draw it on the {reference}, as the drafts are")
    values = encode(levels.nearest(Grid(geometry.shape, geometry.affine)).voxels, scheme)
    return Labels(values, np.zeros(values.shape, dtype=bool))
