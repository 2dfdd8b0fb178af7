"""The files that an annotator opens over the scans."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from custom_components.annotation.selection_file import Draft
from custom_components.cases import Geometry, write_nifti
from custom_components.cases.schemes import encode
from custom_components.files import file_hash, write_text
from custom_components.regions import LEVEL_COLOURS, LEVEL_NAMES

_SNAP_HEADER = """\
################################################
# ITK-SnAP Label Description File
# Columns: value, red, green, blue, opacity, visible, visible in 3-D, name
################################################
"""


def draft_path(folder: Path, case: str, round: int = 1) -> Path:
    """Where a case's draft is in the selection ``folder``. Later rounds' names differ, so saving one replaces none."""
    return folder / "drafts" / (f"{case}.nii.gz" if round == 1 else f"round{round}/{case}_round{round}.nii.gz")


def planes_of(levels: np.ndarray, geometry: Geometry, slices: Sequence[int]) -> dict[int, np.ndarray]:
    """The ``planes`` for :func:`write_draft`, from levels on the whole grid in standard axes, such as a case's mask."""
    return {index: levels[..., geometry.axial_index(index)].copy() for index in slices}


def write_draft(path: Path, planes: Mapping[int, np.ndarray], geometry: Geometry, scheme: str) -> dict[int, Draft]:
    """Write a label map that is empty but for ``planes``: levels of whole slices, by their index in the file.

    Another file of that name, which an interrupted run may have left and someone may have edited, moves to
    ``.earlier``.
    """
    values = np.zeros(geometry.shape, dtype=np.uint8, order="F")
    for index, levels in planes.items():
        values[..., geometry.axial_index(index)] = encode(levels, scheme)
    new = path.with_name(f".new.{path.name}")
    write_nifti(new, geometry.to_file(values), geometry.header)
    if path.exists() and (found := file_hash(path)) != file_hash(new):
        aside = path.parent / ".earlier" / f"{found[:12]}-{path.name}"
        aside.parent.mkdir(exist_ok=True)
        path.replace(aside)
    new.replace(path)
    return {index: Draft.of(values[..., geometry.axial_index(index)]) for index in planes}


def labels_of(scheme: str) -> list[tuple[int, str, tuple[int, int, int]]]:
    """The value, name and colour of each class, by value."""
    values = encode(np.arange(len(LEVEL_NAMES)), scheme).tolist()
    return sorted(zip(values, LEVEL_NAMES, LEVEL_COLOURS, strict=True))


def write_label_names(folder: Path, scheme: str) -> None:
    """Write the names and colours of the drafts' values, for ITK-SNAP and for 3D Slicer. Edited files stay."""
    labels = [(value, name, " ".join(map(str, colour)), int(value > 0)) for value, name, colour in labels_of(scheme)]
    snap = [f'{value} {colour} {shown} {shown} {shown} "{name}"\n' for value, name, colour, shown in labels]
    slicer = [f"{value} {name.replace(' ', '_')} {colour} {255 * shown}\n" for value, name, colour, shown in labels]
    texts = {"itksnap_labels.txt": [_SNAP_HEADER, *snap], "slicer_colours.ctbl": ["# Color table file\n", *slicer]}
    for name, lines in texts.items():
        if not (path := folder / name).exists() or path.read_bytes() == "".join(lines[1:]).encode():
            write_text(path, "".join(lines))
