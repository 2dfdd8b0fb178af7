"""What only a chain's folder has: chosen slices, annotations, a verdict, and a next run."""

import functools
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from custom_components.annotation import SelectedSlice, Selection, has_selection, read_selection
from custom_components.annotation.annotations import SIMULATED, planes_digest
from custom_components.annotation.selection_file import unpack
from custom_components.cases import Case
from custom_components.errors import InputError
from custom_components.files import read_json
from custom_components.preparation.mapping import origin
from custom_components.review.slices import SliceStore
from custom_components.sites.owned import STORE
from custom_components.sites.prepared import PREPARED, PreparedScans
from custom_components.tables import read_table
from custom_components.workflows.rounds import read_rounds
from custom_components.workflows.stages import SHIPPED


class Chain:
    """The chain in ``path``.

    Attributes:
        problems: the returned files that cannot be used, with the reasons.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.store = path, SliceStore(path)
        self.problems: list[str] = []
        self._taken_in: list[Any] = []
        self._taking_in = threading.Lock()
        self._prepared = functools.cache(PreparedScans)

    def selection(self) -> Selection:
        folder = self.path / "selection"
        return read_selection(folder) if has_selection(folder) else Selection([])

    def chosen(self, name: str, scan: str) -> list[SelectedSlice]:
        return [item for item in self.selection().slices if item.case == name and item.is_of(scan)]

    def take_in_files(self, cases: Mapping[str, Case]) -> None:
        """Accept the files that have come back, as a run would. What is drawn in the page after this is the later."""
        run, table = self._run(), self.path / "selection" / "selection.csv"
        if not table.exists() or self._simulated():
            return
        folder = Path(run.get("working_dir", ""), run["settings"]["annotations_dir"] or self.path / "annotations")
        with self._taking_in:
            files = sorted(folder.expanduser().rglob("*"))
            stamps = [(path, path.stat().st_mtime_ns) for path in (*files, table) if path.exists()]
            if stamps != self._taken_in:
                rounds, scheme = [(self.selection(), folder.expanduser())], run["settings"]["label_scheme"]
                whole = [self._as_in_a_run(case) for case in cases.values()] if files else []
                problems = read_rounds(whole, rounds, scheme, self.path).problems if files else {}
                self.problems, self._taken_in = [*problems.values()], stamps

    def describe(self, scans: Mapping[str, str]) -> dict[str, Any]:
        """``scans`` has the key of each present case's scans. ``is_new`` says that there is something to learn."""
        selection, simulated, worked_on = self.selection(), self._simulated(), self.store.names() & scans.keys()
        states = {name: self.store.states(name, scans[name]) for name in sorted(worked_on)}
        rounds: dict[tuple[str, int], int | None] = {
            (item.case, item.slice): item.round
            for item in selection.slices
            if item.case in scans and item.is_of(scans[item.case])
        }
        rounds |= {(name, index): None for name in states for index in states[name] if (name, index) not in rounds}
        slices = []
        for (name, index), number in rounds.items():
            state = states.get(name, {}).get(index, "simulated" if (name, str(index)) in simulated else "open")
            slices.append({"case": name, "slice": index, "round": number, "state": state})

        record = self.path / STORE / "chain.json"
        done = read_json(record) if record.exists() else {}
        learnt = done.get("adaptation") or {}
        names = worked_on | (set() if simulated else learnt.keys() & scans.keys())
        return {
            "slices": slices,
            "rounds": selection.rounds,
            "verdict": done["verdict"] if learnt else None,
            "is_simulated": bool(simulated),
            "is_new": any(self._digest(name, scans[name]) != learnt.get(name) for name in names),
            "problems": self.problems,
        }

    def next_run(self, dataset_dir: Path | None, next_round: bool) -> tuple[dict[str, Any], Path]:
        """The last run's config, without its requests to redo or overwrite, and the folder to run it in."""
        run = self._run()
        root = Path(run.get("bundle_root", ""))
        root = root if (root / "configs" / "workflow.yaml").exists() else SHIPPED / "site_adaptation"
        config = run["settings"] | run["components"] | {"bundle_root": str(root), "output_dir": str(self.path)}
        config |= {"overwrite": False, "redo": False, "round": self.selection().rounds + 1 if next_round else None}
        if dataset_dir is None and "prepared_dir" in run:  # run.json does not name a DICOM export.
            own = self.path / PREPARED
            if (dataset_dir := origin(own if own.is_dir() else Path(run["prepared_dir"]))) is None:
                raise InputError(
                    "Only identities.csv names the DICOM export; start the review command with --dataset_dir."
                )
        if dataset_dir is not None:
            config["dataset_dir"] = str(dataset_dir)
        working_dir = Path(run.get("working_dir", ""))
        return config, working_dir if working_dir.is_dir() else Path()

    def _as_in_a_run(self, case: Case) -> Case:
        """With what a returned file may need: the DICOM series that a SEG refers to, or a raw case's preparer."""
        if case.source_key is None:
            return replace(case, preparer=self._prepared(self.path / PREPARED))
        store = self._prepared(case.files[0].parents[2])
        record = store.record(case.name)
        return replace(case, dicom=store.case_of(record).dicom) if record else case

    def _digest(self, name: str, scan: str) -> str | None:
        planes = {index: unpack(item.packed) for index, item in self.store.annotations(name, scan).items()}
        return planes_digest(planes) if planes else None

    def _run(self) -> dict[str, Any]:
        return read_json(self.path / "run.json") if (self.path / "run.json").exists() else {}

    def _simulated(self) -> set[tuple[str, str]]:
        table = self.path / "annotations.csv"
        rows = read_table(table, ("case", "slice", "status")) if table.exists() else []
        return {(row["case"], row["slice"]) for _, row in rows if row["status"] == SIMULATED}
