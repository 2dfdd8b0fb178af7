"""Label schemes: what the values in a segmentation file mean."""

import re
from collections.abc import Collection

import numpy as np

from custom_components.cases.case import Case
from custom_components.errors import CaseRefusedError, check_choice
from custom_components.regions import LEVEL_NAMES

#: File value to level. Where two values share a level, the first is the one written.
SCHEMES = {
    "brats2021": {1: 2, 2: 1, 4: 3},
    "brats2023": {1: 2, 2: 1, 3: 3},
    "brats2024": {1: 2, 2: 1, 3: 3, 4: 0},
    "ped2024": {1: 3, 2: 2, 3: 2, 4: 1},
    "decathlon": {1: 1, 2: 2, 3: 3},
}


def encode(levels: np.ndarray, scheme: str) -> np.ndarray:
    """Levels to the values of ``scheme``."""
    check_choice("output_scheme", scheme, SCHEMES)
    values = [next(value for value, level in SCHEMES[scheme].items() if level == wanted) for wanted in (1, 2, 3)]
    return np.array([0, *values], dtype=np.uint8)[levels]


def decode(values: np.ndarray, case: Case) -> np.ndarray:
    """The values of ``case``'s label file to levels, in its declared scheme or the only one that fits."""
    marked = values != 0
    found = values[marked].astype(np.float64)
    rounded = np.rint(found)
    if not (np.abs(found - rounded) < 0.01).all():
        raise CaseRefusedError(f"{case.label} holds values that are not whole numbers, so it is not a label map")
    present = {int(value) for value in np.unique(rounded)} - {0}
    scheme = case.label_scheme or _infer_scheme(case, present)
    if not present <= SCHEMES[scheme].keys():
        raise CaseRefusedError(
            f"{case.label} holds the values {sorted(present)[:8]}, but label_scheme {scheme} has {[*SCHEMES[scheme]]}"
        )
    table = np.array([SCHEMES[scheme].get(value, 0) for value in range(5)], dtype=np.uint8)
    levels = np.zeros_like(values, dtype=np.uint8)
    levels[marked] = table[rounded.astype(np.intp)]
    return levels


def _infer_scheme(case: Case, present: Collection[int]) -> str:
    if set(present) == {1}:
        raise CaseRefusedError(
            f"{case.label} holds only 0 and 1. If 1 is the whole tumour, the three regions can be neither scored nor "
            "learnt from it; if it is one class of a scheme, set label_scheme"
        )
    suggested = _schemes_by_name(case, present)
    fitting = [name for name in suggested if set(present) <= SCHEMES[name].keys()] or suggested[:1]
    if len({tuple(SCHEMES[name].get(value) for value in present) for name in fitting}) > 1:
        raise CaseRefusedError(
            f"the values {sorted(present)} in {case.label} could be {' or '.join(fitting)}; set label_scheme"
        )
    for value, level in case.declared_levels.items():
        if value in present and SCHEMES[fitting[0]].get(value, level) != level:
            raise CaseRefusedError(
                f"dataset.json declares {value} as {LEVEL_NAMES[level]}, but {case.label} looks like {fitting[0]}, "
                "where it is not; renumber the labels, or set label_scheme"
            )
    return fitting[0]


def _schemes_by_name(case: Case, present: Collection[int]) -> list[str]:
    """The schemes of the editions that name their files as this case does."""
    files = " ".join(source.path.name for source in case.images.values()).lower()
    if "brats-ped" in files:
        return ["brats2023", "ped2024"]
    if "brats-gli" in files or "brats-met" in files:
        return ["brats2023", "brats2024"]
    if re.search(r"t1n|t2f\b", files):
        return ["brats2021", "brats2024", "ped2024"] if 4 in present else ["brats2023"]
    if 3 not in present and (4 in present or "flair" in files):
        return ["brats2021"]
    return list(SCHEMES)
