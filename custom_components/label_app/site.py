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
from custom_components.annotation.slicer import MARKER, NAME_THE_SEGMENTS
from custom_components.annotation.viewers import slicer_position, write_sequence
from custom_components.cases import read_scan, write_nifti
from custom_components.cases.nifti import read_voxels
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import decode, encode
from custom_components.errors import InputError
from custom_components.files import read_json, write_json
from custom_components.label_app.training import TrainingStats
from custom_components.regions import LEVELS, SEQUENCES, meaning_of
from custom_components.sites import Cohort, Site
from custom_components.sites.owned import STORE
from custom_components.workflows.mask_facts import read_mask
from custom_components.workflows.progress import watching
from custom_components.workflows.stages import SHIPPED, run_stage

SCHEME = "brats2023"
#: The value of ``MARKER`` in a label map. It follows the scheme's own, as Slicer needs.
MARKER_VALUE = 4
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
            output_dir=self.path,
            allow_missing=settings["allow_missing"],
        )
        self.cases = {case.name: case for case in cohort.cases}
        self._first = Site(self.path / "vista")
        self.training = TrainingStats(self.path / "app")

    def prepare(self) -> dict[str, str]:
        """Bring the chain and the datastore up to date with the scans. Returns the refused cases."""
        problems = self._run_chain(self.training.read().get("max_iterations", self.settings["max_iterations"]))
        record = self.path / "app" / "shown.json"
        before, now = read_json(record) if record.exists() else {}, {name: self._scan_key(name) for name in self.cases}
        for name, case in self.cases.items():
            copy = self.studies / f"{name}.nii.gz"
            if name not in problems and not (copy.exists() and before.get(name) == now[name]):
                scan = read_scan(case, self.settings["allow_missing"], accept=True)
                choices = SEQUENCES[self.settings["sequence"]], "T1c", "T1"
                write_sequence(copy, scan, next(sequence for sequence in choices if sequence in case.images))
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

    def positions(self, name: str) -> list[str]:
        """Of the case's ``slices``, as 3D Slicer shows them."""
        geometry = read_geometry(self.cases[name])
        return [slicer_position(geometry, item.slice) for item in self._handed_out() if item.case == name]

    def sequences(self, name: str) -> dict[str, Path]:
        """A 3-D file of each of the case's sequences, on the grid of its masks. They are written when first wanted."""
        case, folder = self.cases[name], self.path / "sequences" / name
        files = {sequence: folder / f"{name}-{sequence}.nii.gz" for sequence in SEQUENCES if sequence in case.images}
        record, key = folder / ".scans.json", self._scan_key(name)
        if not all(file.exists() for file in (record, *files.values())) or read_json(record) != key:
            scan = read_scan(case, self.settings["allow_missing"], accept=True)
            for sequence, file in files.items():
                write_sequence(file, scan, sequence)
            write_json(record, key)
        return files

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

    def write_draft(self, name: str, path: Path, marked: bool = False) -> None:
        """The case's drafts of all rounds as one file, with the annotations that it has so far.

        Args:
            marked: fill the chosen slices around the brain with ``MARKER_VALUE``, which shows in every view.
        """
        case = self.cases[name]
        geometry, rounds = read_geometry(case), {item.round for item in self._handed_out() if item.case == name}
        files = (draft_path(self.path / "selection", name, number) for number in rounds)
        levels = np.maximum.reduce([read_mask(file, SCHEME, case, geometry) for file in files])
        for index, plane in self.annotated(name).items():
            levels[..., geometry.axial_index(index)] = plane
        values = encode(levels, SCHEME)
        if marked:
            values[self._marker(name) & (levels == 0)] = MARKER_VALUE
        write_nifti(path, geometry.to_file(values), geometry.header)

    def _marker(self, name: str) -> np.ndarray:
        geometry = read_geometry(self.cases[name])
        chosen = [geometry.axial_index(index) for index in self.slices().get(name, {"slices": []})["slices"]]
        shown = geometry.to_standard(read_voxels(self.studies / f"{name}.nii.gz")[1][..., 0])
        return (shown == 0) & np.isin(np.arange(geometry.shape[2]), chosen)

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
                label = names.get(value, str(value))
                if (meaning := "background" if label == MARKER else meaning_of(label)) is None:
                    raise InputError(f"{name} has a segment {label!r}; {NAME_THE_SEGMENTS}")
                levels[values == value] = LEVELS[meaning]
        else:
            values = np.where(self._marker(name) & (values == MARKER_VALUE), 0, values)
            levels = decode(values, replace(case, label=path, label_scheme=SCHEME))
        scan = self._scan_key(name)
        chosen = [item for item in self._handed_out() if item.case == name]
        indices = [item.slice for item in chosen if rounds is None or item.round <= rounds]
        for index, plane in planes_of(levels, geometry, indices).items():
            self.kept.put(name, index, plane, scan)

    def adapt(self, max_iterations: int | None) -> dict[str, Any]:
        """Run the chain on the annotations so far."""
        if not any(self.annotated(name) for name in self.slices()):
            raise InputError("no case with chosen slices has a submitted label yet")
        self.training.start()
        with watching(self.training.step):
            self._run_chain(max_iterations)
        run = read_json(self.path / "adaptation" / "run.json")
        self.training.finish(run["annotations"] | {"max_iterations": max_iterations, "verdict": run["verdict"]})
        return self.training.read()

    def _handed_out(self) -> list[SelectedSlice]:
        """The selected slices of the scans as they are now."""
        slices = read_selection(self.path / "selection").slices
        return [item for item in slices if item.case in self.cases and item.is_of(self._scan_key(item.case))]

    def _scan_key(self, name: str) -> str:
        return self._first.scan_key(self.cases[name])

    def _run_chain(self, max_iterations: int | None) -> dict[str, str]:
        settings = {key: self.settings[key] for key in _CHAIN_KEYS} | {"max_iterations": max_iterations}
        return run_stage(SHIPPED / "site_adaptation", ["workflow"], settings, may_grow=True).problems
