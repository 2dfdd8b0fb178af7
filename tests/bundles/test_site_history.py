"""Scans, annotations, edits, kills and reruns in any order lose nobody's work, and train on nothing else."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from custom_components.annotation import Annotations, draft_path, read_selection
from tests.support import ROOT, interrupt_after, run, save, table, voxels, write_case

MODEL = ROOT / "tests/stored/0.2.0/trained"


class Hospital(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.site, self.cases, self.budget = self.root / "site", 0, 2
        self.handed_out, self.painted, self.work, self.trained_on = [], {}, set(), {}

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize()
    def start(self):
        self.add_scan()
        self.run_chain(None, None)

    @precondition(lambda self: self.cases < 3)
    @rule()
    def add_scan(self):
        write_case(self.root / "scans", f"case{self.cases}-{{}}.nii.gz", scheme=None, seed=self.cases)
        self.cases += 1

    @rule()
    def raise_the_budget(self):
        self.budget += 1

    @rule(pick=st.integers(0, 9), from_draft=st.booleans())
    def annotate(self, pick, from_draft):
        """Paint a mark that no model would, on one slice of the draft or of a blank file."""
        item = self.handed_out[pick % len(self.handed_out)]
        draft = draft_path(self.site / "selection", item.case, item.round)
        returned = self.site / "annotations" / draft.name
        values = voxels(returned).copy() if returned.exists() else voxels(draft) * from_draft
        values[17:22, 20 + pick : 23 + pick, item.slice] = 3
        self.work.discard(returned.read_bytes() if returned.exists() else None)
        self.work.add(save(returned, values, nib.load(draft).affine).read_bytes())
        self.painted.setdefault((item.case, item.slice), []).append(values[..., item.slice] > 0)

    @rule(
        stage=st.sampled_from(["vista", "final"]), name=st.sampled_from(["masks/case0.nii.gz", "masks/x", "cases.csv"])
    )
    def edit(self, stage, name):
        if (path := self.site / stage / name).parent.exists() and (path.exists() or name == "masks/x"):
            self.work.discard(path.read_bytes() if path.exists() else None)
            path.write_bytes(content := f"the user's {stage} {name}, {len(self.work)}".encode())
            self.work.add(content)

    @rule(kill_at=st.none() | st.integers(0, 45), key=st.sampled_from([None, None, "redo", "overwrite"]))
    def run_chain(self, kill_at, key):
        require = Annotations.require

        def noting(annotations):
            levels = require(annotations)
            self.trained_on |= {(case, z): plane > 0 for case, planes in levels.items() for z, plane in planes.items()}
            return levels

        small = {"volume_bundle": MODEL, "method": "norm", "budget": self.budget, "max_iterations": 1}
        with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
            patch.setattr(Annotations, "require", noting)
            if kill_at is not None:
                interrupt_after(patch, os, "fsync", kill_at)
                stack.enter_context(contextlib.suppress(SystemExit))
            places = {"dataset_dir": self.root / "scans", "output_dir": self.site}
            run("site_adaptation", "workflow", **places, **small, **({key: True} if key else {}))
            assert len(table(self.site / "vista/cases.csv")) == self.cases
            assert self.trained_on.keys() == self.painted.keys()
            for (case, z), versions in self.painted.items():
                if (mask := self.site / f"final/masks/{case}.nii.gz").read_bytes() not in self.work:
                    np.testing.assert_array_equal(voxels(mask)[..., z] > 0, versions[-1])
        now = list(read_selection(self.site / "selection").slices)
        assert now[: len(self.handed_out)] == self.handed_out
        self.handed_out = now

    @rule()
    def rerun(self):
        self.run_chain(None, None)

    @invariant()
    def no_work_is_lost(self):
        assert self.work <= {path.read_bytes() for path in self.site.rglob("*") if path.is_file()}

    @invariant()
    def only_what_was_painted_is_trained_on(self):
        for key, plane in self.trained_on.items():
            assert any(np.array_equal(plane, version) for version in self.painted.get(key, ()))


TestHospital = Hospital.TestCase
TestHospital.settings = settings(max_examples=4, stateful_step_count=14)
