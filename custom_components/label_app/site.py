"""The folder behind our MONAI Label app: a chain's, with a datastore beside its stages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom_components.annotation import SelectedSlice, draft_path, planes_of, read_selection
from custom_components.annotation.kept import Kept
from custom_components.annotation.returned import read_labels
from custom_components.annotation.selection_file import unpack
from custom_components.annotation.slicer import NAME_THE_SEGMENTS
from custom_components.cases import read_label, read_scan, write_nifti
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import decode, encode
from custom_components.errors import InputError
from custom_components.files import read_json, write_json
from custom_components.regions import LEVELS, meaning_of
from custom_components.sites import Cohort, Site
from custom_components.sites.owned import STORE
from custom_components.workflows.stages import SHIPPED, run_stage

SCHEME = "brats2023"
_CHAIN_KEYS = (
    *("dataset_dir", "output_dir", "slice_bundle", "volume_bundle", "budget", "round"),
    *("sequence_order", "allow_missing", "accept_cases", "device"),
)


class ServedSite:
    """A cohort under annotation.

    Args:
        settings: the arguments of the ``label`` command.

    Attributes:
        studies: MONAI Label's datastore. It holds a copy of one sequence a case, so no request can reach the scans.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings, self.path = settings, Path(settings["output_dir"])
        self.studies, self.kept = self.path / "studies", Kept(self.path / STORE / "annotations")
        cohort = Cohort(
            settings["dataset_dir"],
            sequence_order=settings["sequence_order"],
            labels=False,
            names_from=self.path / "vista",
        )
        self.cases = {case.name: case for case in cohort.cases}
        self._first = Site(self.path / "vista")
        self._trained = self.path / "app" / "trained.json"

    def prepare(self) -> dict[str, str]:
        """Bring the chain and the datastore up to date with the scans. Returns the refused cases."""
        problems = self._run_chain(self.progress().get("max_iterations", self.settings["max_iterations"]))
        record = self.path / "app" / "shown.json"
        before, now = read_json(record) if record.exists() else {}, {name: self._scan_key(name) for name in self.cases}
        for name, case in self.cases.items():
            copy = self.studies / f"{name}.nii.gz"
            if name not in problems and not (copy.exists() and before.get(name) == now[name]):
                scan = read_scan(case, self.settings["allow_missing"], accept=True)
                shown = max(scan.image[[self.settings["sequence"], 1, 0]].numpy(), key=lambda volume: volume.any())
                write_nifti(copy, scan.geometry.to_file(scan.uncrop(shown)), scan.geometry.header)
        write_json(record, now)
        return problems

    @property
    def current(self) -> Site:
        """The stage with the best masks so far."""
        return Site(self.path / ("final" if (self.path / "final" / "cases.csv").exists() else "vista"))

    def slices(self) -> dict[str, dict[str, Any]]:
        """The ``axis`` and ``slices`` to annotate, by case, from the case with the most useful slice on."""
        chosen: dict[str, dict[str, Any]] = defaultdict(lambda: {"slices": []})
        for item in self._handed_out():
            chosen[item.case]["axis"] = item.axis
            chosen[item.case]["slices"].append(item.slice)
        return dict(chosen)

    def annotated(self, name: str) -> dict[int, np.ndarray]:
        """The levels of the case's annotated slices, by their index in the file."""
        with self.kept.edit(name) as record:
            slices = record.of_scan(self._scan_key(name))
        return {index: unpack(item.packed) for index, item in slices.items()}

    def unfinished(self) -> dict[str, dict[str, Any]]:
        """``slices`` for the cases that have one without an annotation."""
        return {name: one for name, one in self.slices().items() if not self.annotated(name).keys() >= {*one["slices"]}}

    def reliabilities(self) -> dict[str, float]:
        """Of the current masks, by case, lowest first."""
        records = sorted(self.current.records(), key=lambda record: record["reliability"])
        return {record["case"]: record["reliability"] for record in records if record["case"] in self.cases}

    def write_draft(self, name: str, path: Path) -> None:
        """The case's drafts of all rounds as one file, with the annotations that it has so far."""
        case = self.cases[name]
        geometry, rounds = read_geometry(case), {item.round for item in self._handed_out() if item.case == name}
        files = (draft_path(self.path / "selection", name, number) for number in rounds)
        levels = np.maximum.reduce(
            [read_label(replace(case, label=file, label_scheme=SCHEME), geometry) for file in files]
        )
        for index, plane in self.annotated(name).items():
            levels[..., geometry.axial_index(index)] = plane
        write_nifti(path, geometry.to_file(encode(levels, SCHEME)), geometry.header)

    def submit(self, name: str, path: Path, label_info: Sequence[Mapping[str, Any]], rounds: int | None = None) -> None:
        """Accept a label on the slices chosen so far, or in the first ``rounds``. ``label_info`` names its values."""
        case, geometry = self.cases[name], read_geometry(self.cases[name])
        values, unnamed = read_labels(path, geometry, SCHEME, {})
        if unnamed is not None and unnamed.any():  # The app names its segments, so this is a new one.
            raise InputError(f"a segment of {name} has only a number for a name; {NAME_THE_SEGMENTS}")
        if label_info and unnamed is None:
            names = {entry["idx"]: str(entry["name"]) for entry in label_info}
            levels = np.zeros_like(values, dtype=np.uint8)
            for value in np.unique(values[values != 0]).tolist():
                if (meaning := meaning_of(label := names.get(value, str(value)))) is None:
                    raise InputError(f"{name} has a segment {label!r}; {NAME_THE_SEGMENTS}")
                levels[values == value] = LEVELS[meaning]
        else:
            levels = decode(values, replace(case, label=path, label_scheme=SCHEME))
        scan = self._scan_key(name)
        indices = [
            item.slice for item in self._handed_out() if item.case == name and item.round <= (rounds or item.round)
        ]
        for index, plane in planes_of(levels, geometry, indices).items():
            self.kept.put(name, index, plane, scan)

    def adapt(self, max_iterations: int | None) -> dict[str, Any]:
        """Run the chain on the annotations so far."""
        if not any(self.annotated(name) for name in self.slices()):
            raise InputError("no case with chosen slices has a submitted label yet")
        self._run_chain(max_iterations)
        run = read_json(self.path / "adaptation" / "run.json")
        write_json(self._trained, run["annotations"] | {"max_iterations": max_iterations, "verdict": run["verdict"]})
        return self.progress()

    def progress(self) -> dict[str, Any]:
        """How many slices the last training had, and its verdict."""
        return read_json(self._trained) if self._trained.exists() else {}

    def _handed_out(self) -> list[SelectedSlice]:
        """The selected slices of the scans as they are now."""
        slices = read_selection(self.path / "selection").slices
        return [item for item in slices if item.case in self.cases and item.is_of(self._scan_key(item.case))]

    def _scan_key(self, name: str) -> str:
        return self._first.scan_key(self.cases[name])

    def _run_chain(self, max_iterations: int | None) -> dict[str, str]:
        settings = {key: self.settings[key] for key in _CHAIN_KEYS} | {"max_iterations": max_iterations}
        return run_stage(SHIPPED / "site_adaptation", ["workflow"], settings, may_grow=True).problems
