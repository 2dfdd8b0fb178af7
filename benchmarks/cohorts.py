"""Cohorts of any size, from a few cases."""

from pathlib import Path

from custom_components.cases import find_cases
from custom_components.cases.naming import SUFFIXES


def linked(source: Path, folder: Path, count: int, labels: bool) -> Path:
    """``count`` cases in one layout, as links to those of ``source``, which repeat if it has too few."""
    cases = find_cases(source)
    for number in range(count):
        case, name = cases[number % len(cases)], f"case{number:03d}"
        files = {SUFFIXES[sequence]: image.path for sequence, image in case.images.items()}
        (folder / name).mkdir(parents=True)
        for word, path in (files | ({"seg": case.label} if labels else {})).items():
            (folder / name / f"{name}-{word}.nii.gz").symlink_to(path.resolve())
    return folder
