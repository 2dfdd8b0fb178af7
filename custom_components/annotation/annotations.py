"""Which slices are annotated, and with what."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom_components.annotation.finding import Returned
from custom_components.annotation.handouts import Handout, Handouts
from custom_components.annotation.intake import Intake
from custom_components.annotation.kept import Kept
from custom_components.annotation.marks import copies_in, read_copies
from custom_components.annotation.selection_file import Selection, unpack
from custom_components.cases import Case, Geometry
from custom_components.cases.reading import read_geometry
from custom_components.errors import CaseRefusedError, InputError

ANNOTATED, SIMULATED = "annotated", "simulated from a full label"
REMOVED, REPLACED = "its scan is no longer in dataset_dir", "its scan has been replaced"


class Annotations:
    """The labels of the selected slices, and of the cases that are marked as fully corrected. No other label is used.

    A slice counts once it has labels that differ from its draft, or is marked done. The exception is a folder of fully
    labelled cases, which simulates the annotator: there every selected slice counts.

    Args:
        cases: the cohort.
        rounds: each selection, of one round or many, with the folder that its labels come back in.
        label_scheme: of labels that are not in their draft's scheme.
        kept: a folder for accepted slices. They then outlast their files, and unchanged files are not read again.
        scans: the keys of the cases' present scans, as in ``SelectedSlice.scan``.
        masks: folders of the model's masks, whose unedited copies are no annotations. Those of runs beside the
            selection are found without this.

    Attributes:
        levels: for each case, whole slices (X, Y) in standard axes, by their index in the file.
        whole: the cases with every slice annotated.
        rows: ``case``, ``axis``, ``slice``, ``round`` and ``status`` of every selected slice, and, without a round,
            of those that were added in the review page.
        problems: what could not be used and why, by case or by file name.
        unread: the other files among the annotations, such as notes.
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
        self.cases, self.label_scheme, self.scans = {case.name: case for case in cases}, label_scheme, scans or {}
        self.location: Path | None = rounds[0][1] if rounds else None
        self.levels: dict[str, dict[int, np.ndarray]] = {}
        self.whole: set[str] = set()
        self.problems: dict[str, str] = {}
        self.unread: list[Path] = []
        self._added: list[dict[str, Any]] = []
        self._statuses: dict[tuple[str, int], str] = {}
        handouts, store = Handouts(self._find_handouts(rounds), masks), Kept(kept)
        for name in sorted({*handouts.by_case, *store.names()} & self.cases.keys()):
            self._read_case(self.cases[name], handouts, store)
        self.rows = [self._row(handout) for handout in handouts.all] + self._added

    @property
    def count(self) -> int:
        return sum(map(len, self.levels.values()))

    @property
    def missing(self) -> list[dict[str, Any]]:
        """The rows that still wait for an annotation."""
        return [row for row in self.rows if row["status"] not in (ANNOTATED, SIMULATED, REMOVED, REPLACED)]

    @property
    def is_simulated(self) -> bool:
        return any(row["status"] == SIMULATED for row in self.rows)

    def require(self) -> Mapping[str, Mapping[int, np.ndarray]]:
        """``levels``, or an error that says why there are none."""
        if not self.count:
            reasons = [*self.problems.values(), *sorted({row["status"] for row in self.rows})]
            raise InputError(
                f"none of the selected slices is annotated ({'; '.join(reasons[:3])}). A slice counts once you have "
                "corrected its draft and saved that in annotations_dir. Mark a slice done in selection.csv only if "
                "its returned file is right there, as it is"
            )
        return self.levels

    def summary(self) -> str:
        done = sum(row["status"] in (ANNOTATED, SIMULATED) for row in self.rows)
        how = "have simulated annotations" if self.is_simulated else "are annotated"
        parts = [f"{done} of the {len(self.rows)} selected slices {how}."]
        if self.whole:
            parts.append(f"Fully corrected: {_some(sorted(self.whole))}.")
        if self.unread and not self.is_simulated:
            parts.append(f"Not read: {_some([path.name for path in self.unread])}.")
        return " ".join(parts)

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(repr(sorted(self.problems)).encode())
        for name, planes in sorted(self.levels.items()):
            for index in sorted(planes):
                digest.update(repr((name, index)).encode() + planes[index].tobytes())
        counts = {"selected": len(self.rows), "annotated": self.count, "simulated": self.is_simulated}
        return counts | {"sha256": digest.hexdigest()}

    def digest(self, name: str) -> str:
        """Changes when the case's annotations do. Empty for a case without any."""
        return planes_digest(self.levels[name]) if name in self.levels else ""

    def paint(self, name: str, levels: np.ndarray, geometry: Geometry) -> np.ndarray:
        """A copy of ``levels``, on the whole grid in standard axes, with the case's annotated slices in their place."""
        if levels.shape != tuple(geometry.shape):
            raise ValueError(f"expected levels of the whole grid's shape, {geometry.shape}; found {levels.shape}")
        painted = levels.copy(order="K")
        for index, plane in self.levels.get(name, {}).items():
            painted[..., geometry.axial_index(index)] = plane
        return painted

    def _find_handouts(self, rounds: Sequence[tuple[Selection, Path]]) -> list[Handout]:
        """Every selected slice, with the marks of any copy of its table. Files that answer none are reported."""
        items = [item for selection, _ in rounds for item in selection.slices]
        names = {*self.cases, *(item.case for item in items)}
        drafts = {item.draft.sha256 for item in items if item.draft}
        folders = dict.fromkeys(folder.resolve() for _, folder in rounds)
        found = {folder: Returned(folder, names, drafts, self.label_scheme, self.cases.values()) for folder in folders}
        originals = {(selection.folder / "selection.csv").resolve() for selection, _ in rounds if selection.folder}
        handouts, before = list[Handout](), 0
        for selection, folder in rounds:
            returned = found[folder.resolve()]
            beside = [*copies_in(returned.folder.parent), *(copies_in(selection.folder) if selection.folder else ())]
            tables = sorted({path.resolve() for path in (*returned.tables, *beside)} - originals)
            copies = read_copies(tables, selection.slices, {(item.case, item.slice) for item in items})
            self._report(copies.problems, returned)
            self.unread += copies.others
            marked, whole = {item.key for item in copies.slices}, {item.key for item in copies.slices if item.whole}
            for item in selection.slices:
                merged = replace(item, done=item.done or item.key in marked, whole=item.whole or item.key in whole)
                handouts.append(Handout(merged, selection, returned, before + item.round, merged != item))
            before += selection.rounds
        for returned in found.values():
            self._report(returned.strays | _unasked(returned, handouts), returned)
            self.unread += returned.documents
        self.unread = sorted(set(self.unread))
        return handouts

    def _report(self, problems: Mapping[Path, str], returned: Returned) -> None:
        for path, problem in problems.items():
            is_inside = path.is_relative_to(returned.folder)
            self.problems[path.relative_to(returned.folder).as_posix() if is_inside else path.name] = problem

    def _read_case(self, case: Case, handouts: Handouts, store: Kept) -> None:
        scan = self.scans.get(case.name)
        with store.edit(case.name) as record:
            outcome = Intake(case, scan, record, handouts, self.label_scheme).run()
        kept, simulated = record.of_scan(scan), dict(outcome["simulated"])
        packed = simulated | {index: item.packed for index, item in kept.items()}
        problems = list(outcome["problems"])
        self._statuses |= {(case.name, index): status for index, status in outcome["statuses"]}
        try:
            if packed:
                geometry = read_geometry(case)
                shape, planes = geometry.shape, {index: unpack(packed[index]) for index in sorted(packed)}
                if any(plane.shape != shape[:2] or index >= shape[2] for index, plane in planes.items()):
                    raise CaseRefusedError(f"the annotations of {case.name} were made on a scan of another size")
                self.levels[case.name] = planes
                if len(kept) == shape[2]:
                    self.whole.add(case.name)
                self._statuses |= {(case.name, index): ANNOTATED if index in kept else SIMULATED for index in planes}
                asked = {one.item.slice for one in handouts.by_case[case.name] if one.item.is_of(scan)}
                self._added += [
                    {"case": case.name, "axis": geometry.axial_axis, "slice": index, "round": None, "status": ANNOTATED}
                    for index in sorted(kept.keys() - asked)
                    if not kept[index].source
                ]
        except CaseRefusedError as error:
            problems.append(str(error))
            self._statuses |= {(case.name, index): "its scan cannot be used" for index in packed}
        if problems:
            self.problems[case.name] = "; ".join(dict.fromkeys(problems))

    def _row(self, handout: Handout) -> dict[str, Any]:
        item = handout.item
        if item.case not in self.cases:
            status = REMOVED
            if item.done and item.draft is None and item.scan is None:
                self.problems[item.case] = "it is marked done in selection.csv, but there is no case of that name"
        elif not item.is_of(self.scans.get(item.case)):
            status = REPLACED
        else:
            no_file = "no file came back" + ("; return the draft if it is right" if item.done else "")
            status = self._statuses.get((item.case, item.slice), no_file)
        return {"case": item.case, "axis": item.axis, "slice": item.slice, "round": handout.round, "status": status}


def planes_digest(planes: Mapping[int, np.ndarray]) -> str:
    """Of one case's annotated slices."""
    digest = hashlib.sha256()
    for index, plane in sorted(planes.items()):
        digest.update(repr(index).encode() + plane.tobytes())
    return digest.hexdigest()


def _unasked(returned: Returned, handouts: Sequence[Handout]) -> dict[Path, str]:
    """The files of cases that have no selected slice. The label of a fully labelled case is not one that came back."""
    asked = {handout.item.case for handout in handouts if handout.returned is returned}
    return {
        path: f"{path} was not used: no slice of {name} is selected. To use a slice that you have finished, add a row "
        "for it to selection.csv, marked done"
        for name, paths in returned.labels.items()
        for path in paths
        if name not in asked and (name not in returned.full or path != returned.full[name].label)
    }


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
