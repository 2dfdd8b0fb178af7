"""The files that an annotator opens over the scans."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from custom_components.annotation.selection_file import Draft
from custom_components.cases import Geometry, write_nifti
from custom_components.cases.schemes import encode
from custom_components.files import write_text
from custom_components.regions import LEVEL_COLOURS, LEVEL_NAMES


def write_draft(path: Path, planes: Mapping[int, np.ndarray], geometry: Geometry, scheme: str) -> dict[int, Draft]:
    """Write a label map that is empty but for ``planes``: levels of whole slices, by their index in the file."""
    values = np.zeros(geometry.shape, dtype=np.uint8, order="F")
    for index, levels in planes.items():
        values[..., geometry.axial_index(index)] = encode(levels, scheme)
    write_nifti(path, geometry.to_file(values), geometry.header)
    return {index: Draft.of(values[..., geometry.axial_index(index)]) for index in planes}


def write_label_names(folder: Path, scheme: str) -> None:
    """Write the names and colours of the drafts' values, for ITK-SNAP and for 3D Slicer."""
    values = encode(np.arange(len(LEVEL_NAMES)), scheme).tolist()
    labels = [
        (value, name, " ".join(map(str, colour)), int(value > 0))
        for value, name, colour in sorted(zip(values, LEVEL_NAMES, LEVEL_COLOURS, strict=True))
    ]
    snap = [f'{value} {colour} {shown} {shown} {shown} "{name}"\n' for value, name, colour, shown in labels]
    write_text(folder / "itksnap_labels.txt", "".join(snap))
    slicer = [f"{value} {name.replace(' ', '_')} {colour} {255 * shown}\n" for value, name, colour, shown in labels]
    write_text(folder / "slicer_colours.ctbl", "# Color table file\n" + "".join(slicer))
