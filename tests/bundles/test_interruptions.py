"""Real processes, stopped as they write."""

import itertools
import multiprocessing
import os
import resource
import signal
import socket
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

from tests.support import TINY_UNET, assert_same_results, run, table, write_case

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "custom_components.handlers",
        "custom_components.label_app",
        "tests.support",
        "torch._dynamo",
        "torch.utils.tensorboard",
    ]
)


def child(folder, arguments, settings, stop, write):
    """Run a bundle offline, and ``stop`` it in the middle of file number ``write``."""
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    sys.stderr = (folder / "stderr.txt").open("w", buffering=1)
    sys.addaudithook(lambda event, _: event.startswith("socket.") and event != "socket.gethostname" and os._exit(77))
    torch.set_num_threads(1)
    fsync, count = os.fsync, itertools.count()

    def stopping(descriptor):
        if next(count) == write:
            if stop == "disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (300, resource.RLIM_INFINITY))
                sys.stderr = sys.__stderr__
            elif stop == "memory":
                used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20, resource.RLIM_INFINITY))
            elif stop == "network":
                socket.socket()
            else:
                os.ftruncate(descriptor, 10)
                os.kill(os.getpid(), stop)
        fsync(descriptor)

    os.fsync = stopping
    run(*arguments, **settings)


def process(folder, arguments, settings, stop=None, write=None):
    worker = PROCESSES.Process(target=child, args=(folder, arguments, settings, stop, write))
    worker.start()
    worker.join(200)
    return worker.exitcode


def assert_whole_files(folder):
    for path in folder.rglob("*"):
        if not any(part.startswith(".") for part in path.relative_to(folder).parts):
            assert not path.is_file() or path.stat().st_size != 10
            if path.suffix == ".gz":
                assert nib.load(path).get_fdata().size
            if path.name == "bundle":
                assert torch.load(path / "models/model.pt", weights_only=True)


@pytest.fixture
def jobs(trained, slice_model, phantoms):
    volume, slices = ({"dataset_dir": phantoms, "source_bundle": model} for model in (trained / "bundle", slice_model))
    chain = {"volume_bundle": trained / "bundle", "budget": 3, "max_iterations": 2}
    small = {"max_iterations": 26, "trainer#labelled_batch": 1, "trainer#unlabelled_batch": 1}
    return {
        "vista": (("vista_tta", "inference", "evaluate"), volume),
        "select": (("rugs_selection",), slices | {"budget": 3}),
        "train": (("source_unet", "train"), {"dataset_dir": phantoms, "max_epochs": 3, "val_interval": 1, **TINY_UNET}),
        "adapt": (("sfada_net", "adapt"), {"source_bundle": slice_model, "cohort#phantoms": 1, **small}),
        "chain": (("site_adaptation", "workflow"), {"dataset_dir": phantoms, "annotations_dir": phantoms, **chain}),
    }


@pytest.mark.parametrize(
    ("job", "writes"),
    [
        ("vista", [0, 3, 6, 1, 6, 8, 13]),
        ("select", [2, 4, 5, 4, 8]),
        ("train", [2, 2, 4, 12]),
        pytest.param("adapt", [3, 2, 8], marks=pytest.mark.slow),
        ("chain", [9, 28, 22, 12]),
    ],
)
def test_a_run_killed_again_and_again_ends_like_an_unbroken_one(jobs, tmp_path, job, writes):
    arguments, settings = jobs[job]
    assert process(tmp_path, arguments, settings | {"output_dir": "whole"}) == 0
    for write, stop in zip(
        writes, itertools.cycle([signal.SIGKILL, signal.SIGINT, signal.SIGKILL, "disk"]), strict=False
    ):
        code = process(tmp_path, arguments, settings | {"output_dir": "broken"}, stop, write)
        assert code == (-signal.SIGKILL if stop == signal.SIGKILL else 1), (write, stop)
        assert_whole_files(tmp_path / "broken")
        if stop == signal.SIGINT:
            assert (tmp_path / "stderr.txt").read_text().endswith("the same command resumes\n")
    assert process(tmp_path, arguments, settings | {"output_dir": "broken"}) == 0
    assert_same_results(tmp_path / "whole", tmp_path / "broken")


def test_a_second_process_is_kept_out_until_the_first_is_dead(jobs, tmp_path):
    arguments, settings = jobs["vista"][0], jobs["vista"][1] | {"output_dir": "out"}
    first = PROCESSES.Process(target=child, args=(tmp_path, arguments, settings, signal.SIGSTOP, 5))
    first.start()
    while first.is_alive() and "T (stopped)" not in Path(f"/proc/{first.pid}/status").read_text():
        first.join(0.1)
    try:
        with pytest.raises(SystemExit, match="another run is using"):
            run(*arguments, **settings)
    finally:
        first.kill()
        first.join()
    run(*arguments, **settings)
    assert len(table(tmp_path / "out/cases.csv")) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("side", "message"), [(1025, "over the limit"), (640, "is truncated")])
def test_a_huge_scan_under_a_memory_cap(jobs, tmp_path, side, message):
    """Beyond the limit its header is enough to refuse it. Within the limit, it is seen to be too short, unread."""
    for path in write_case(tmp_path / "data", "huge-{}.nii", scheme=None).iterdir():
        header = nib.Nifti1Image(np.zeros((1, 1, 1), np.float32), np.diag([0.25, 0.25, 0.25, 1])).header
        header.set_data_shape((side,) * 3)
        path.write_bytes(header.binaryblock + bytes(4))
    settings = jobs["vista"][1] | {"dataset_dir": "data", "output_dir": "out"}
    assert process(tmp_path, ["vista_tta"], settings, "memory", 0) == 1
    assert message in (tmp_path / "stderr.txt").read_text()


def test_the_tests_would_notice_a_use_of_the_network(jobs, tmp_path):
    assert process(tmp_path, *jobs["select"], "network", 0) == 77
