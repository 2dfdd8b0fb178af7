"""Finding and reading the label files that came back."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from custom_components.annotation.slicer import read_nrrd
from custom_components.cases import Geometry
from custom_components.cases.discovery import walk
from custom_components.cases.naming import LABEL, parse_file_name
from custom_components.cases.nifti import count_volumes, read_voxels
from custom_components.errors import CaseRefusedError

_EXTENSION = re.compile(r"(\.nii(\.gz)?|\.nrrd)$", re.IGNORECASE)


def find_returned(folder: Path, names: Collection[str]) -> dict[str, list[Path]]:
    """The label files in or below ``folder``, by case: their name starts with the case's, or they are in its folder."""
    by_folded = {name.casefold(): name for name in names}
    found = defaultdict(list)
    for path in walk(folder):
        stem, is_volume = _EXTENSION.subn("", path.name.casefold())
        if not is_volume or stem.startswith("."):
            continue
        ends = [len(stem), *(gap.start() for gap in reversed(list(re.finditer(r"[-_. ]", stem))))]
        start = next((stem[:end] for end in ends if stem[:end] in by_folded), "")
        rest = parse_file_name(f"x{stem[len(start) :]}.nii" if start else f"{stem}.nii")
        is_label = rest is not None and (rest.role == LABEL or (rest.role is None and not _is_4d_scan(path)))
        if is_label and start and not re.search(r"\d", stem[len(start) :]):  # "a-2" may be another patient than "a"
            found[by_folded[start]].append(path)
        elif is_label and not start and path.parent.name.casefold() in by_folded:
            found[by_folded[path.parent.name.casefold()]].append(path)
    return dict(found)


def _is_4d_scan(path: Path) -> bool:
    with contextlib.suppress(CaseRefusedError):  # a broken label file is reported when it is read
        return count_volumes(path) > 1
    return False


def read_returned(path: Path, geometry: Geometry, scheme: str) -> np.ndarray:
    """A label file's values on the scan's grid, in standard axes. It may be cropped, or have another axis order."""
    if path.suffix.lower() == ".nrrd":
        image = read_nrrd(path, scheme)
        voxels = np.asanyarray(image.dataobj)[..., None]
    else:
        image, voxels = read_voxels(path)
    grid = Geometry.of(image)
    relative = np.linalg.inv(geometry.affine) @ grid.affine
    start = np.rint(relative[:3, 3]).astype(int)
    relative[:3, 3] -= start
    is_aligned = (np.abs(relative - np.eye(4)) @ [*grid.shape, 1]).max() < 0.05
    if voxels.shape[3] > 1 or not is_aligned or (start < 0).any() or (start + grid.shape > geometry.shape).any():
        raise CaseRefusedError(f"{path} is not one label map on the scan's grid; save it from the draft's own geometry")
    values = np.zeros(geometry.shape, dtype=voxels.dtype, order="F")
    values[tuple(map(slice, start, start + grid.shape))] = grid.to_standard(voxels[..., 0])
    return values
