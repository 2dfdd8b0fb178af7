"""One case as the page shows it: its grid and its voxels, in standard axes."""

import functools
import json
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from werkzeug.exceptions import Conflict, NotFound

from custom_components.cases import Case, Geometry
from custom_components.cases.nifti import read_voxels
from custom_components.cases.reading import read_geometry
from custom_components.cases.values import clean
from custom_components.imaging.boxes import bounding_box
from custom_components.regions import SEQUENCES
from custom_components.sites.reviews import subject
from custom_components.sites.site import Record, Site
from custom_components.sites.sources import images_of
from custom_components.workflows.mask_facts import read_mask

_TOP = 2**16 - 1
_READING_4D = threading.Lock()


class ShownCase:
    """A segmented case of ``stage``. Of raw scans it shows only the prepared copies, which have no face."""

    def __init__(self, case: Case, record: Record, stage: Site) -> None:
        self.name, self.record, self.stage = case.name, record, stage
        self.case = replace(case, images=images_of(record["prepared"], stage.path)) if "prepared" in record else case
        self.geometry = read_geometry(self.case)
        self.maps = {
            "mask": stage.path / "masks" / f"{case.name}.nii.gz",
            "before": stage.case_file(case.name, ".before.nii.gz"),
            "uncertainty": stage.path / "uncertainty" / f"{case.name}.nii.gz",
        }

    def describe(self) -> dict[str, Any]:
        """``flipped`` has the standard axes along which the file counts its slices the other way."""
        directions = {int(axis): sign for axis, sign in self.geometry.orientation}
        now = subject(self.name, self.stage)
        return {
            "shape": self.geometry.shape,
            "spacing": self.geometry.spacing,
            "flipped": [bool(directions[axis] < 0) for axis in range(3)],
            "sequences": [sequence for sequence in SEQUENCES if sequence in self.case.images],
            "maps": [kind for kind, path in self.maps.items() if path.exists()],
            "subject": now,
            "is_edited": now[0] not in (None, self.record["mask"]),
        }

    def volume(self, kind: str, mask_hash: str | None) -> bytes:
        """A sequence or one of ``maps``, as ``_packed``. The mask must still be the one that ``describe`` gave."""
        if kind in self.case.images:
            return self._sequence(kind)
        if kind not in self.maps or not self.maps[kind].exists():
            raise NotFound(f"{self.name} has no {kind}")
        if kind == "uncertainty":
            voxels = self._on_grid(*_read(self.maps[kind]), order=0)
        else:
            voxels = read_mask(self.maps[kind], self.record["output_scheme"], self.case, self.geometry)
        if self.stage.content_hash(self.maps["mask"]) != mask_hash:
            raise Conflict("This case's mask has just changed. Open the case again.")
        start, cropped = _cropped(voxels)
        return _packed(cropped.astype(np.uint8), start)

    def _sequence(self, sequence: str) -> bytes:
        """Background stays 0, and the brain's values span the rest of 16 bits."""
        source = self.case.images[sequence]
        voxels, grid = _read(source.path, source.volume)
        start, values = _cropped(self._on_grid(clean(voxels).volume, grid, order=1))
        low, high = float(values.min()), float(values.max())
        scaled = np.subtract(values, low, dtype=np.float32)
        scaled *= (_TOP - 2) / (high - low or 1)
        scaled += 1
        scaled *= values != 0
        stored = scaled.astype("<u2")
        sample = stored[::3, ::3, ::3]
        dark, bright = np.percentile(sample[sample > 0], (0.5, 99.5)).tolist() if sample.any() else (0, _TOP)
        return _packed(stored, start, window=[dark, max(bright + 0.1 * (bright - dark), dark + 1)])

    def _on_grid(self, voxels: np.ndarray, grid: Geometry, order: int) -> np.ndarray:
        return voxels if self.geometry.matches(grid) else self.geometry.resample(voxels, grid, order)


def _read(path: Path, volume: int | None = None) -> tuple[np.ndarray, Geometry]:
    if volume is None:
        image, voxels = read_voxels(path)
    else:
        with _READING_4D:  # The page asks for its four sequences at once.
            image, voxels = _read_once(path, path.stat().st_ctime_ns)
    grid = Geometry.of(image)
    return grid.to_standard(voxels[..., volume or 0]), grid


@functools.lru_cache(maxsize=1)
def _read_once(path: Path, changed: int) -> tuple[Any, np.ndarray]:
    return read_voxels(path)


def _cropped(voxels: np.ndarray) -> tuple[list[int], np.ndarray]:
    filled = voxels != 0
    box = bounding_box(filled) if filled.any() else (slice(0, 1),) * 3
    return [side.start for side in box], voxels[box]


def _packed(voxels: np.ndarray, start: list[int], **facts: Any) -> bytes:
    """256 bytes of JSON that place a box in the grid, then its voxels with the first axis fastest."""
    header = json.dumps({"start": start, "size": voxels.shape, "bytes": voxels.itemsize, **facts})
    return header.ljust(256).encode() + voxels.tobytes(order="F")
