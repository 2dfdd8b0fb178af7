"""The folder behind our MONAI Label app, and the bundle runs that fill it."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from custom_components.annotation import read_selection
from custom_components.annotation.returned import read_returned
from custom_components.annotation.slicer import level_named
from custom_components.cases import read_scan, write_nifti
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import decode, encode
from custom_components.errors import InputError
from custom_components.files import read_json, write_bytes, write_folder, write_json
from custom_components.models import load_model
from custom_components.models.foreign import ForeignModel
from custom_components.sites import Cohort
from custom_components.tables import read_table
from custom_components.workflows.stages import SHIPPED, run_stage

SCHEME = "brats2023"


class Site:
    """A cohort under annotation.

    Args:
        settings: the arguments of the ``label`` command.

    Attributes:
        studies: MONAI Label's datastore. It holds a copy of one sequence a case, so no request can reach the scans.
        served: the bundle of the 2-D model as adapted so far. Only a finished adaptation replaces it.
        volume_model: the 3-D model, as a bundle that adapts.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings, self.path = settings, Path(settings["output_dir"])
        self.studies, self.served = self.path / "studies", self.path / "model"
        self.volume_model = self.path / "volume_model"
        self.source = Path(settings["slice_bundle"] or SHIPPED / "sfada_net")
        cohort = Cohort(settings["dataset_dir"], sequence_order=settings["sequence_order"], labels=False)
        self.cases = {case.name: case for case in cohort.cases}

    def prepare(self) -> dict[str, str]:
        """Select, segment, and fill the datastore, as far as that has not been done. Returns the refused cases."""
        if not (self.path / "selection" / "selection.csv").exists() or not any(self.studies.glob("labels/final/*")):
            self._run("rugs_selection", "inference", "selection", self.source, budget=self.settings["budget"])
        _copy(Path(self.settings["volume_bundle"] or SHIPPED / "vista_tta"), "vista_tta", 3, self.volume_model)
        if not self.served.exists():
            _copy(self.source, "sfada_net", 2, self.served)
        problems = self._score()
        for name, case in self.cases.items():
            if name not in problems and not (copy := self.studies / f"{name}.nii.gz").exists():
                scan = read_scan(case, self.settings["allow_missing"])
                shown = max(scan.image[[self.settings["sequence"], 1, 0]].numpy(), key=lambda volume: volume.any())
                write_nifti(copy, scan.geometry.to_file(scan.uncrop(shown)), scan.geometry.header)
        return problems

    def slices(self) -> dict[str, dict[str, Any]]:
        """The ``axis`` and ``slices`` to annotate, by case, from the case with the most useful slice on."""
        chosen: dict[str, dict[str, Any]] = defaultdict(lambda: {"slices": []})
        for item in read_selection(self.path / "selection").slices:
            chosen[item.case]["axis"] = item.axis
            chosen[item.case]["slices"].append(item.slice)
        return dict(chosen)

    def reliabilities(self) -> dict[str, float]:
        """Of the current model's masks, by case, lowest first."""
        rows = [row for _, row in read_table(self.path / "reliability.csv", ["case"]) if row["status"] == "ok"]
        return dict(sorted(((row["case"], float(row["reliability"])) for row in rows), key=lambda pair: pair[1]))

    def read_submitted(self, name: str, path: Path, label_info: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """A submitted label as values of the drafts' scheme, in standard axes. A client's ``label_info`` names them."""
        case = self.cases[name]
        values = read_returned(path, read_geometry(case), SCHEME)
        if label_info and not path.name.lower().endswith(".seg.nrrd"):
            names = {entry["idx"]: entry["name"] for entry in label_info}
            levels = np.zeros_like(values, dtype=np.uint8)
            for value in np.unique(values[values != 0]).tolist():
                if (label := names.get(value, str(value))).lower() != "background":
                    levels[values == value] = level_named(label, SCHEME, path)
            return encode(levels, SCHEME)
        return encode(decode(values, replace(case, label=path, label_scheme=SCHEME)), SCHEME)

    def adapt(self, submitted: Mapping[str, np.ndarray], max_iterations: int | None) -> dict[str, Any]:
        """Adapt the source model on the chosen slices of the ``submitted`` cases, and serve the result."""
        if not submitted.keys() & self.slices().keys():
            raise InputError("no case with chosen slices has a submitted label yet")
        with write_folder(self.path / "annotations") as folder:
            for name, values in submitted.items():
                geometry = read_geometry(self.cases[name])
                write_nifti(folder / f"{name}.nii.gz", geometry.to_file(values), geometry.header)
        inputs = {"selection": self.path / "selection", "annotations_dir": self.path / "annotations"}
        options = {"max_iterations": max_iterations, "annotations#accept_drafts": True}
        self._run("sfada_net", "adapt", "adaptation", self.source, **inputs, **options)
        with write_folder(self.served) as folder:
            shutil.copytree(self.path / "adaptation" / "bundle", folder, dirs_exist_ok=True)
        write_json(self.path / "learnt.json", read_json(self.path / "adaptation" / "run.json")["annotations"])
        self._score()
        return self.progress()

    def progress(self) -> dict[str, Any]:
        """How many slices the served model has learnt from."""
        return read_json(record) if (record := self.path / "learnt.json").exists() else {}

    def _score(self) -> dict[str, str]:
        problems = self._run("sfada_net", "inference", "current", self.served)
        write_bytes(self.path / "reliability.csv", (self.path / "current" / "cases.csv").read_bytes())
        return problems

    def _run(self, bundle: str, config: str, folder: str, model: Path, **own: Any) -> dict[str, str]:
        shared = {key: self.settings[key] for key in ("dataset_dir", "sequence_order", "allow_missing", "device")}
        places = {"source_bundle": model, "output_dir": self.path / folder, "cohort#labels": False}
        return run_stage(SHIPPED / bundle, [config], shared | places | own).problems


def _copy(source: Path, template: str, spatial_dims: int, folder: Path) -> None:
    """The model in ``source``, as a bundle that runs like the shipped ``template``."""
    model = load_model(source, spatial_dims=spatial_dims)
    if isinstance(model, ForeignModel):
        raise InputError(f"{source} is not one of this project's bundles, and MONAI Label cannot adapt it")
    step = "Served in MONAI Label."
    model.save(folder, SHIPPED / template, step, stream=model.stream or None)
