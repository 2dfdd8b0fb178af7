"""Small exports. Their heads have no skull, which spares the time of brain extraction."""

import csv
import functools

import numpy as np

from custom_components.cases import make_phantom
from custom_components.preparation.heads import Head, write_series
from custom_components.preparation.volume import rigid
from custom_components.regions import SEQUENCES
from tests.support import table

PATIENT = {"PatientName": "Zywicki^Quirin", "PatientID": "88417-AB", "PatientBirthDate": "19570923"}
SECRETS = ("zywicki", "quirin", "88417", "19570923", "1957-09-23")


@functools.cache
def brain(seed=0, spacing=3):
    image, levels = (part.numpy() for part in make_phantom(seed, spacing))
    affine = rigid((0, 0, 0), -(np.array(levels.shape) - 1) / 2 * spacing) @ np.diag([spacing] * 3 + [1])
    return Head(image, levels, image[0] != 0, affine)


def write_examination(folder, seed=0, sequences=SEQUENCES, each=None, **tags):
    """The files by sequence. ``each`` has further tags by sequence. FLAIR lies 6 mm off."""
    return {
        name: write_series(
            folder,
            brain(seed),
            name,
            voxel=(3, 3, 3),
            motion=rigid((0, 0, 0), (0, 6, 0)) if name == "FLAIR" else None,
            **PATIENT | tags | (each or {}).get(name, {}),
        )
        for name in sequences
    }


def roles(folder):
    return {int(row["number"]): row["role"] for row in table(folder / "series.csv")}


def correct(folder, changes):
    """Set roles by series number, and save the table as a German Excel does."""
    rows = [row | {"role": changes.get(int(row["number"]), row["role"])} for row in table(folder / "series.csv")]
    with (folder / "series.csv").open("w", newline="", encoding="cp1252") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def leaks(folder):
    """The files, but for the mapping and the DICOM results, whose name or content has an identifier."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".dcm"]
    texts = {path: (bytes(path.relative_to(folder)) + path.read_bytes()).lower() for path in files}
    found = (path for path, text in texts.items() if any(secret.encode() in text for secret in SECRETS))
    return [path.relative_to(folder).as_posix() for path in found]
