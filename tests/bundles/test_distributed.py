"""Two gloo processes under torchrun."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.support import ROOT, TINY_UNET, assert_same_results, config_files, masks, run, table, weights

pytestmark = pytest.mark.slow

#: Runs several configs in one pair of processes, and saves each one's trained weights and first random draw.
SCRIPT = """
import json, sys, torch
from custom_components import distributed
from custom_components.handlers import Reseed
from tests.support import run

reseed = Reseed.__call__

def noting(self, engine):
    reseed(self, engine)
    note.update(network=distributed.replica(engine.network), seed=torch.initial_seed())

Reseed.__call__ = noting
for arguments, settings in json.loads(sys.argv[1]):
    note = {}
    run(*arguments, **settings)
    if note:
        kept = {"parameters": [p.detach() for p in note["network"].parameters()], "seed": note["seed"]}
        torch.save(kept, f"{settings['output_dir']}{distributed.rank()}.pt")
"""


def torchrun(folder, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [*command, "--nproc_per_node", "2", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )


@pytest.fixture(scope="module")
def jobs(trained, slice_model, phantoms):
    volume, slices = ({"dataset_dir": phantoms, "source_bundle": model} for model in (trained / "bundle", slice_model))
    adapting = {"selection": "selected", "annotations_dir": phantoms, "max_iterations": 3, "verdict": False}
    training = {"dataset_dir": phantoms, "max_epochs": 2, "batch_size": 1, **TINY_UNET}
    return {
        "episodic": (["vista_tta", "inference", "evaluate"], volume | {"episodic": True}),
        "continual": (["vista_tta"], volume | {"method": "tent"}),
        "site": (["vista_tta"], volume),
        "alone": (["sfada_net"], slices | {"dataset_dir": phantoms / "phantom-010"}),
        "selected": (["rugs_selection"], slices | {"budget": 4}),
        "trained": (["source_unet", "train", "multi_gpu_train"], training),
        "adapted": (["sfada_net", "adapt", "multi_gpu_adapt"], slices | adapting),
    }


@pytest.fixture(scope="module")
def together(tmp_path_factory, jobs):
    folder = tmp_path_factory.mktemp("together")
    (folder / "jobs.py").write_text(SCRIPT)
    listed = [(arguments, settings | {"output_dir": name}) for name, (arguments, settings) in jobs.items()]
    result = torchrun(folder, "jobs.py", json.dumps(listed, default=str))
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("job", ["episodic", "site", "alone", "selected"])
def test_shards_merge_into_a_single_process_result(together, jobs, tmp_path, job):
    run(*jobs[job][0], **jobs[job][1], output_dir="single")
    assert_same_results(tmp_path / "single", together / job)
    assert (together / job / "report.html").read_text().count("<img") == {"alone": 1, "selected": 4}.get(job, 3)


def test_each_process_is_its_own_stream_and_the_bundle_is_the_first_ones(together, jobs, tmp_path):
    for name, cases in (("first", ["phantom-010", "phantom-012"]), ("second", ["phantom-011"])):
        run("vista_tta", **jobs["continual"][1], output_dir=name, **{"cohort#only": cases})
    torch.testing.assert_close(masks(together / "continual"), masks(tmp_path / "first") | masks(tmp_path / "second"))
    torch.testing.assert_close(weights(together / "continual/bundle"), weights(tmp_path / "first/bundle"))
    assert [row["case"][-1] for row in table(together / "continual/cases.csv")] == ["0", "1", "2"]


@pytest.mark.parametrize("job", ["trained", "adapted"])
def test_training_keeps_the_replicas_equal_on_different_batches(together, phantoms, tmp_path, job):
    first, second = (torch.load(together / f"{job}{rank}.pt", weights_only=True) for rank in (0, 1))
    assert first["seed"] != second["seed"]
    torch.testing.assert_close(first["parameters"], second["parameters"], rtol=0, atol=0)
    assert torch.equal(next(iter(weights(together / job / "bundle").values())), first["parameters"][0])
    run(together / job / "bundle", dataset_dir=phantoms, output_dir="out")
    assert len(masks(tmp_path / "out")) == 3


def test_training_without_the_overlay_says_so(phantoms, tmp_path):
    settings = ["--config_file", *config_files("source_unet", "train"), "--dataset_dir", str(phantoms), "--device=cpu"]
    result = torchrun(tmp_path, "-m", "monai.bundle", "run", *settings)
    assert result.returncode
    assert "error: training under torchrun needs the overlay" in result.stderr
