"""Which selected slices are annotated, and with what."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from custom_components.annotation.returned import find_returned, read_returned
from custom_components.annotation.selection_file import SelectedSlice, Selection
from custom_components.cases import SCHEMES, Case, find_cases
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import decode
from custom_components.errors import CaseRefusedError, InputError

ANNOTATED, SIMULATED = "annotated", "simulated from a full label"
#: A slice with this many labelled voxels does not equal its draft by chance.
_TELLING_VOXELS = 20


class _Returned(NamedTuple):
    case: Case
    path: Path
    slices: list[SelectedSlice]
    planes: np.ndarray  # file values (X, Y, slices)
    is_elsewhere: bool  # it has labels, but on no selected slice

    def unchanged(self) -> list[bool]:
        return [
            bool(item.draft and item.draft.matches(self.planes[..., row].astype(np.uint8)))
            for row, item in enumerate(self.slices)
        ]


class Annotations:
    """The labels of the selected slices. No label of any other slice is used.

    A slice counts once it differs from its draft or is marked done. The exception is a folder of fully labelled cases,
    which simulates the annotator: there every selected slice counts, unless the labels show that they began as drafts.

    Args:
        cases: the cohort.
        rounds: each round's selection, with the folder that its labels came back in.
        label_scheme: of labels that are not in their draft's scheme.

    Attributes:
        levels: for each case, whole slices (X, Y) in standard axes, by their index in the file.
        rows: ``case``, ``axis``, ``slice`` and ``status`` of every selected slice.
        problems: the cases whose label file cannot be used, with the reasons.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        rounds: Sequence[tuple[Selection, Path]],
        label_scheme: str | None = None,
        kept: Path | None = None,
        scans: Mapping[str, str] | None = None,
        masks: Sequence[Path] = (),
    ) -> None:
        self.cases, self.label_scheme = {case.name: case for case in cases}, label_scheme
        self.location: Path | None = rounds[0][1]
        self.levels: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        self.rows: list[dict[str, Any]] = []
        self.problems: dict[str, str] = {}
        for selection, folder in rounds:
            shared = sum(folder.resolve() == other.resolve() for _, other in rounds) > 1
            self._read_round(selection, folder, shared)

    @property
    def count(self) -> int:
        return sum(map(len, self.levels.values()))

    @property
    def missing(self) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["status"] not in (ANNOTATED, SIMULATED)]

    @property
    def is_simulated(self) -> bool:
        return any(row["status"] == SIMULATED for row in self.rows)

    def require(self) -> Mapping[str, Mapping[int, np.ndarray]]:
        """``levels``, or an error that says why there are none."""
        if not self.count:
            reasons = [*self.problems.values(), *sorted({row["status"] for row in self.rows})]
            raise InputError(
                f"none of the selected slices is annotated ({'; '.join(reasons[:3])}). A slice counts once its case's "
                "file in annotations_dir differs from the draft there, or it is marked done in selection.csv"
            )
        return self.levels

    def summary(self) -> str:
        how = "have simulated annotations" if self.is_simulated else "are annotated"
        return f"{self.count} of the {len(self.rows)} selected slices {how}."

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(repr(sorted(self.problems)).encode())
        for name, planes in sorted(self.levels.items()):
            for index in sorted(planes):
                digest.update(repr((name, index)).encode() + planes[index].tobytes())
        counts = {"selected": len(self.rows), "annotated": self.count, "simulated": self.is_simulated}
        return counts | {"sha256": digest.hexdigest()}

    def _read_round(self, selection: Selection, folder: Path, shared: bool) -> None:
        if not folder.exists():
            raise InputError(f"annotations_dir {folder} is not a folder")
        by_case = defaultdict(list)
        for item in selection.slices:
            if item.case not in self.cases:
                raise InputError(f"the selection names the case {item.case!r}, which is not in dataset_dir")
            by_case[item.case].append(item)
        files, full = find_returned(folder, self.cases) if folder.is_dir() else {}, self._fully_labelled(folder)
        returned = []
        for name, slices in by_case.items():
            options = [*files.get(name, []), full[name].label if name in full else None]
            paths = {path.resolve(): path for path in options if path}
            try:
                returned += self._read_case(self.cases[name], slices, sorted(paths.values()), selection.scheme)
            except CaseRefusedError as error:
                self._refuse(name, slices, error)

        began_as_drafts = any(
            same and item.draft and item.draft.voxels >= _TELLING_VOXELS
            for file in returned
            for item, same in zip(file.slices, file.unchanged(), strict=True)
        )
        for file in returned:
            simulated = None if began_as_drafts else full.get(file.case.name)
            if shared and not simulated:
                raise InputError(
                    "give each selection its own annotations_dir: one round's file is blank on another's slices"
                )
            try:
                self._take(file, simulated or self._in_draft_scheme(file, selection.scheme), bool(simulated))
            except CaseRefusedError as error:
                self._refuse(file.case.name, file.slices, error)

    def _fully_labelled(self, folder: Path) -> Mapping[str, Case]:
        with contextlib.suppress(InputError):  # a folder of label files holds no case
            return {case.name: case for case in find_cases(folder, self.label_scheme) if case.label}
        return {}

    def _read_case(
        self, case: Case, slices: list[SelectedSlice], paths: Sequence[Path], scheme: str | None
    ) -> list[_Returned]:
        if not paths:
            for item in slices:
                self._note(item, "no file came back" + "; return the draft if it is right" * item.done)
            return []
        if len(paths) > 1:
            raise CaseRefusedError(f"{' and '.join(map(str, paths))} could each be its annotation; keep one")
        geometry = read_geometry(case)
        for item in slices:
            if item.axis != geometry.axial_axis or item.slice >= geometry.shape[2]:
                raise CaseRefusedError(
                    f"the selection has axis {item.axis}, slice {item.slice}, but the scan's axial slices are "
                    f"0 to {geometry.shape[2] - 1} along axis {geometry.axial_axis}"
                )
        values = read_returned(paths[0], geometry, scheme or self.label_scheme or "brats2023")
        planes = values[..., [geometry.axial_index(item.slice) for item in slices]]
        return [_Returned(case, paths[0], slices, planes, not planes.any() and bool(values.any()))]

    def _in_draft_scheme(self, file: _Returned, drafted: str | None) -> Case:
        """The case with the scheme to read the file in: the draft's, unless only ``label_scheme`` fits."""
        present = set(np.unique(np.rint(file.planes)).tolist()) - {0}
        options = list(filter(None, (drafted, self.label_scheme))) or ["brats2023"]
        fitting = [name for name in options if present <= SCHEMES[name].keys()] or options
        if (
            file.path.suffix.lower() != ".nrrd"
            and len({tuple(map(SCHEMES[name].get, present)) for name in fitting}) > 1
        ):
            raise CaseRefusedError(
                f"{file.path} could be in its draft's scheme, {drafted}, or in label_scheme {self.label_scheme}; "
                "leave label_scheme unset, or select with that output_scheme"
            )
        return replace(file.case, label=file.path, label_scheme=fitting[0])

    def _take(self, file: _Returned, labelled: Case, simulated: bool) -> None:
        levels = decode(file.planes, labelled)
        for row, (item, unchanged) in enumerate(zip(file.slices, file.unchanged(), strict=True)):
            if simulated or item.done or (item.draft and not unchanged and not file.is_elsewhere):
                self.levels[item.case][item.slice] = levels[..., row].copy()
                self._note(item, SIMULATED if simulated else ANNOTATED)
            else:
                reason = "same as its draft" if item.draft else "its draft is not in selection.json"
                reason = "its file has labels on other slices only" if file.is_elsewhere else reason
                self._note(item, f"{reason}, and not marked done")

    def _refuse(self, name: str, slices: Sequence[SelectedSlice], error: CaseRefusedError) -> None:
        self.problems[name] = str(error)
        for item in slices:
            self._note(item, "its file cannot be used")

    def _note(self, item: SelectedSlice, status: str) -> None:
        self.rows.append({"case": item.case, "axis": item.axis, "slice": item.slice, "status": status})
