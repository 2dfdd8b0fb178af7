"""Against the real ``nnunetv2``, which ``make test-nnunet`` installs in ``NNUNET_VENV``. It trains on phantoms."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

from custom_components.cases.schemes import encode
from tests.support import ROOT, masks, phantom, run, save, voxels

TOOLS = (ROOT / os.environ.get("NNUNET_VENV", ".venv-nnunet") / "bin").absolute()
REGIONS = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": 3}
#: For each model: its data set's number, the phantoms' sequence in each channel, its labels, their scheme, its folds.
MODELS = {
    "regions": (1, {"t1c": 1, "t1": 0, "t2f": 3, "t2": 2}, REGIONS, "decathlon", [0, 1]),
    "classes": (
        2,
        {"FLAIR": 3, "T1w": 0, "t1gd": 1, "T2w": 2},
        {"ED": 2, "ET": 3, "NCR": 1, "background": 0},
        "brats2023",
        ["all"],
    ),
}
PLANS = {"regions": "nnUNetPlans", "classes": "nnUNetResEncUNetMPlans"}
FILES = ("t1n", "t1c", "t2w", "t2f")


def sampled(steps, spacing):
    """A phantom with voxels of ``steps`` times ``spacing`` mm."""
    image, levels, affine = phantom(7, spacing)
    cut = tuple(slice(None, None, step) for step in steps)
    return image[:, *cut], levels[cut], affine @ np.diag([*steps, 1])


def turned(codes):
    return lambda image: image.as_reoriented(
        nib.orientations.ornt_transform(nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(codes))
    )


#: RAS and LPS at the spacing of the plans; then sagittal, anisotropic and thick-sliced scans, which are resampled.
SCANS = {
    "p1": (lambda: phantom(8), None),
    "p2": (lambda: phantom(9), turned("LPS")),
    "p3": (lambda: sampled((3, 2, 2), 2), turned("PIR")),
    "p4": (lambda: sampled((2, 3, 4), 1.5), turned("LPS")),
    "p5": (lambda: sampled((1, 1, 4), 2), turned("LAS")),
}


@pytest.fixture(scope="module")
def nnunet(tmp_path_factory):
    """Runs one of its programs, with its folders in ``nnunet.root``."""
    root = tmp_path_factory.mktemp("nnunet")
    folders = {f"nnUNet_{name}": str(root / name) for name in ("raw", "preprocessed", "results")}

    def call(program, *arguments):
        environment = os.environ | folders | {"OMP_NUM_THREADS": "1", "nnUNet_def_n_proc": "1"}
        done = subprocess.run([TOOLS / program, *map(str, arguments)], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]

    call.root = root
    return call


@pytest.fixture(scope="module")
def results(nnunet):
    """The results folders by model. That with regions has the older layout of plans."""
    for name, (number, channels, labels, scheme, _) in MODELS.items():
        folder = nnunet.root / "raw" / f"Dataset{number:03d}_{name}"
        for seed in range(5):
            image, levels, affine = phantom(seed)
            for channel, sequence in enumerate(channels.values()):
                save(folder / f"imagesTr/p{seed}_{channel:04d}.nii.gz", image[sequence], affine, turned("LPS"))
            save(folder / f"labelsTr/p{seed}.nii.gz", encode(levels, scheme), affine, turned("LPS"))
        dataset = {"channel_names": dict(enumerate(channels)), "labels": labels, "numTraining": 5}
        dataset |= {"file_ending": ".nii.gz"} | ({"regions_class_order": [1, 2, 3]} if labels is REGIONS else {})
        (folder / "dataset.json").write_text(json.dumps(dataset))
    jobs = [[1, "ExperimentPlanner", [0, 1, 2], [0, 1]], [2, "nnUNetPlannerResEncM", [2, 0, 1], ["all"]]]
    nnunet("python", Path(__file__).with_name("train.py"), json.dumps(jobs))

    folders = {name: next(nnunet.root.glob(f"results/*_{name}/*__3d_fullres")) for name in MODELS}
    plans = json.loads((path := folders["regions"] / "plans.json").read_text())
    configuration = plans["configurations"]["3d_fullres"]
    given = configuration.pop("architecture")["arch_kwargs"]
    configuration |= {
        **{"UNet_class_name": "PlainConvUNet", "UNet_base_num_features": 8, "unet_max_num_features": 32},
        **{"n_conv_per_stage_encoder": given["n_conv_per_stage"], "num_pool_per_axis": [2, 2, 1]},
        **{"pool_op_kernel_sizes": given["strides"], "conv_kernel_sizes": given["kernel_sizes"]},
        "n_conv_per_stage_decoder": given["n_conv_per_stage_decoder"],
    }
    path.write_text(json.dumps(plans))
    return folders


@pytest.fixture(scope="module")
def scans(nnunet):
    """The same scans, named for us in ``ours`` and for each model in a folder of its name."""
    for case, (make, edit) in SCANS.items():
        image, _, affine = make()
        for sequence, volume in zip(FILES, image, strict=True):
            path = save(nnunet.root / f"scans/ours/{case}-{sequence}.nii.gz", volume, affine, edit)
            for name, (_, channels, *_) in MODELS.items():
                (folder := nnunet.root / "scans" / name).mkdir(exist_ok=True)
                channel = list(channels.values()).index(FILES.index(sequence))
                shutil.copy(path, folder / f"{case}_{channel:04d}.nii.gz")
    return nnunet.root / "scans"


def assert_same_masks(nnunet, scans, name, folder, ours, number=None, mirrors=True):
    """``nnUNetv2_predict`` runs the data set ``number``, and we run ``folder``."""
    own, _, _, scheme, folds = MODELS[name]
    theirs = ours.with_name("theirs")
    nnunet(
        *("nnUNetv2_predict", "-i", scans / name, "-o", theirs, "-d", number or own, "-p", PLANS[name], "-f", *folds),
        *("-c", "3d_fullres", "-device", "cpu", "-npp", 0, "-nps", 0, *([] if mirrors else ["--disable_tta"])),
    )
    settings = {"dataset_dir": scans / "ours", "output_dir": ours, "output_scheme": scheme, "nnunet_mirroring": mirrors}
    run("source_unet", source_bundle=folder, **settings)
    for case in SCANS:
        mask, wanted = masks(ours)[f"{case}.nii.gz"], voxels(theirs / f"{case}.nii.gz")
        print(name, case, (mask != wanted).sum(), "of", (wanted > 0).sum(), "differ")
        assert set(np.unique(wanted)) >= {0, 3} and 500 < (wanted > 0).sum() < 0.1 * wanted.size
        assert (mask != wanted).sum() <= 0.001 * (wanted > 0).sum(), case


@pytest.mark.parametrize("name", MODELS)
def test_unadapted_masks_are_its_own(nnunet, results, scans, name, tmp_path):
    assert_same_masks(nnunet, scans, name, results[name], tmp_path / "ours")


def test_it_runs_the_adapted_model(nnunet, results, scans, tmp_path):
    name = "classes"  # The documented commands adapt the other.
    settings = {"dataset_dir": scans / "ours", "output_dir": tmp_path / "out", "nnunet_mirroring": False}
    run("vista_tta", source_bundle=results[name], steps=2, **settings)
    number = 10 + MODELS[name][0]
    adapted = shutil.copytree(
        tmp_path / "out/bundle", nnunet.root / f"results/Dataset{number:03d}_Site" / results[name].name
    )
    for fold in MODELS[name][4]:
        before, after = (
            torch.load(folder / f"fold_{fold}/checkpoint_final.pth", weights_only=folder is adapted)["network_weights"]
            for folder in (results[name], adapted)
        )
        assert list(before) == list(after)
        assert any(not torch.equal(before[key], after[key]) for key in before)
    assert_same_masks(nnunet, scans, name, adapted, tmp_path / "ours", number, mirrors=False)


def test_the_documented_commands_run(nnunet, results, scans, tmp_path):
    shutil.copytree(results["regions"], tmp_path / "results/Dataset001_BraTS" / results["regions"].name)
    (tmp_path / "bundles").symlink_to(ROOT / "bundles")
    for name, source in {"SCANS": "ours", "NUMBERED_SCANS": "regions"}.items():
        shutil.copytree(scans / source, tmp_path / name, ignore=shutil.ignore_patterns("p[2-5]*"))
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/own-model.md").read_text(encoding="utf-8"), re.M | re.S)
    search = os.pathsep.join([str(Path(sys.executable).parent), str(TOOLS), os.environ["PATH"]])
    environment = os.environ | {"PATH": search, "nnUNet_results": str(tmp_path / "results"), "PYTHONPATH": str(ROOT)}
    subprocess.run(["sh", "-e", "-c", "".join(blocks)], cwd=tmp_path, env=environment, check=True)
    truth = SCANS["p1"][0]()[1] > 0
    for folder in ("RESULTS/masks", "MASKS", "JOINT/masks"):
        assert ((voxels(tmp_path / folder / "p1.nii.gz") > 0) != truth).sum() < 0.4 * truth.sum(), folder
