"""The slices that are being corrected. Each stroke is saved as a sketch; *Done* makes that an annotation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from werkzeug.exceptions import BadRequest, Conflict

from custom_components.annotation import Kept, SelectedSlice
from custom_components.annotation.kept import KeptSlice
from custom_components.annotation.selection_file import pack, unpack
from custom_components.cases.schemes import decode
from custom_components.files import digest, read_json, write_json
from custom_components.regions import LEVEL_NAMES
from custom_components.review.case import ShownCase
from custom_components.sites.owned import STORE


class SliceStore:
    """A chain's sketches and annotations, by case, scan and the slice's index in the file."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.kept = folder / STORE / "sketches", Kept(folder / STORE / "annotations")
        self.lock = FileLock(folder / STORE / "sketches.lock")

    def names(self) -> set[str]:
        return {*self.kept.names(), *(path.stem for path in self.folder.glob("[!.]*.json"))}

    def sketches(self, name: str, scan: str) -> dict[int, str]:
        return {int(index): packed for index, packed in self._read(name).get(scan, {}).items()}

    def write_sketches(self, name: str, scan: str, sketches: Mapping[int, str]) -> None:
        write_json(self.folder / f"{name}.json", self._read(name) | {scan: sketches})

    def annotations(self, name: str, scan: str) -> dict[int, KeptSlice]:
        with self.kept.edit(name) as record:
            return record.of_scan(scan)

    def states(self, name: str, scan: str) -> dict[int, str]:
        """``started``, ``done``, or ``changed`` since it was done, for the slices that someone has worked on."""
        sketches, states = self.sketches(name, scan), dict.fromkeys(self.annotations(name, scan), "done")
        return states | {index: "changed" if index in states else "started" for index in sketches}

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / f"{name}.json"
        return read_json(path) if path.exists() else {}


class CaseSlices:
    """One case's axial slices. A change must name the ``revision`` that it started from, or it is refused.

    Args:
        chosen: its slices that were handed out, with drafts in ``scheme``.
    """

    def __init__(self, store: SliceStore, shown: ShownCase, chosen: Sequence[SelectedSlice], scheme: str) -> None:
        self.store, self.shown, self.scheme = store, shown, scheme
        self.name, self.scan, self.chosen = shown.name, shown.record["scan_key"], {item.slice: item for item in chosen}

    def describe(self, only: int | None = None) -> list[dict[str, Any]]:
        """The slices that were chosen or worked on. One without ``runs`` starts from the case's mask."""
        with self.store.lock:
            sketches, states = self.store.sketches(self.name, self.scan), self.store.states(self.name, self.scan)
            kept = {index: item.packed for index, item in self.store.annotations(self.name, self.scan).items()}
        described = []
        for index in sorted({*self.chosen, *states}) if only is None else [only]:
            packed = sketches.get(index) or kept.get(index)
            plane = unpack(packed) if packed else self._draft(index)
            described.append(
                {
                    "slice": index,
                    "is_chosen": index in self.chosen,
                    "state": states.get(index, "open"),
                    "revision": digest([sketches.get(index), kept.get(index)]) if packed else "",
                    "runs": None if plane is None else to_runs(plane),
                }
            )
        return described

    def save(self, index: int, runs: list[Any], done: bool, revision: str, scan: str) -> dict[str, Any]:
        shape = self.shown.geometry.shape
        if scan != self.scan:
            raise Conflict("This case's scans have been replaced. Open the case again.")
        if index >= shape[2]:
            raise BadRequest(f"{self.name} has the axial slices 0 to {shape[2] - 1}")
        plane = from_runs(runs, shape[:2])
        with self.store.lock:
            (now,) = self.describe(index)
            if now["runs"] != to_runs(plane):  # A request that is repeated overwrites nothing.
                self._check(now, revision)
            sketches, kept = self.store.sketches(self.name, scan), self.store.annotations(self.name, scan).get(index)
            sketches[index] = pack(plane)
            if done:
                self.store.kept.put(self.name, index, plane, scan)
            if done or (kept and kept.packed == sketches[index]):
                del sketches[index]
            self.store.write_sketches(self.name, scan, sketches)
            return self.describe(index)[0]

    def reset(self, index: int, revision: str) -> dict[str, Any]:
        """Drop the slice's sketch, and its annotation unless that came from a file."""
        with self.store.lock:
            self._check(self.describe(index)[0], revision)
            with self.store.kept.edit(self.name) as record:
                if (kept := record.of_scan(self.scan).get(index)) and not kept.source:
                    record.slices.remove(kept)
            sketches = self.store.sketches(self.name, self.scan)
            sketches.pop(index, None)
            self.store.write_sketches(self.name, self.scan, sketches)
            return self.describe(index)[0]

    def _check(self, now: Mapping[str, Any], revision: str) -> None:
        if now["revision"] != revision:
            raise Conflict(f"Slice {now['slice']} of {self.name} was changed in another tab, or by a returned file.")

    def _draft(self, index: int) -> np.ndarray | None:
        draft = self.chosen[index].draft if index in self.chosen else None
        if draft is None or draft.packed is None:
            return None
        return decode(unpack(draft.packed), replace(self.shown.case, label_scheme=self.scheme))


def to_runs(plane: np.ndarray) -> list[int]:
    """Levels (X, Y) as level, length, level, length, …, with the first axis fastest.

    >>> to_runs(np.array([[0, 3], [0, 3], [1, 3]]))
    [0, 2, 1, 1, 3, 3]
    """
    flat = plane.ravel(order="F").astype(int)
    starts = np.flatnonzero(np.diff(flat, prepend=-1))
    return np.column_stack([flat[starts], np.diff(starts, append=flat.size)]).ravel().tolist()


def from_runs(runs: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    levels, lengths = runs[::2], runs[1::2]
    is_whole = len(runs) % 2 == 0 and all(type(number) is int and number >= 0 for number in runs)
    if not is_whole or sum(lengths) != shape[0] * shape[1] or max(levels) >= len(LEVEL_NAMES):
        raise BadRequest(f"expected the levels 0 to 3 of {shape[0]} x {shape[1]} pixels")
    return np.repeat(np.array(levels, np.uint8), lengths).reshape(shape, order="F")
