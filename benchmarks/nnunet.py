"""Models of full size with random weights, on one 1 mm case: the time beside ``nnUNetv2_predict``, and the memory.

    python -m benchmarks.nnunet speed --scans CASES_1MM
    python -m benchmarks.nnunet memory --scans CASES_1MM

Without ``scans`` it makes a phantom. ``--plans`` takes a folder with the ``plans.json`` and ``dataset.json`` to use in
place of the usual ones for BraTS. It needs the environment that ``make test-nnunet`` installs, in ``NNUNET_VENV``.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import fire
import nibabel as nib
import numpy as np
import torch
from monai.networks.nets import SegResNet

from benchmarks.timing import BUNDLES, row, runner, seconds
from custom_components.cases import Case, find_cases, write_phantoms
from custom_components.files import write_json, write_tensors
from custom_components.models.plans import channel_names
from custom_components.regions import sequence_named

TOOLS = Path(os.environ.get("NNUNET_VENV", BUNDLES.with_name(".venv-nnunet")), "bin").absolute()
RESULTS = "Dataset001_BraTS/nnUNetTrainer__nnUNetPlans__3d_fullres"
#: What nnU-Net plans for BraTS: 31 million parameters.
FULL_RESOLUTION = {
    **{"preprocessor_name": "DefaultPreprocessor", "patch_size": [128, 160, 112], "spacing": [1.0, 1.0, 1.0]},
    **{"normalization_schemes": ["ZScoreNormalization"] * 4, "use_mask_for_norm": [True] * 4},
    **{"UNet_class_name": "PlainConvUNet", "UNet_base_num_features": 32, "unet_max_num_features": 320},
    **{"n_conv_per_stage_encoder": [2] * 6, "n_conv_per_stage_decoder": [2] * 5, "num_pool_per_axis": [5, 5, 4]},
    **{"pool_op_kernel_sizes": [[1, 1, 1], *[[2, 2, 2]] * 4, [2, 2, 1]], "conv_kernel_sizes": [[3, 3, 3]] * 6},
    **{f"resampling_fn_{what}": "resample_data_or_seg_to_shape" for what in ("data", "seg", "probabilities")},
    **{
        f"resampling_fn_{what}_kwargs": {"is_seg": what == "seg", "order": order, "force_separate_z": None}
        for what, order in (("data", 3), ("seg", 1), ("probabilities", 1))
    },
}
PLANS = {
    **{"dataset_name": "Dataset001_BraTS", "plans_name": "nnUNetPlans", "image_reader_writer": "SimpleITKIO"},
    **{"transpose_forward": [0, 1, 2], "transpose_backward": [0, 1, 2], "label_manager": "LabelManager"},
    "foreground_intensity_properties_per_channel": {str(channel): {} for channel in range(4)},
    "configurations": {"3d_fullres": FULL_RESOLUTION},
}
DATASET = {
    "channel_names": dict(enumerate(["T1", "T1c", "T2", "FLAIR"])),
    "labels": {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": 3},
    **{"regions_class_order": [1, 2, 3], "file_ending": ".nii.gz"},
}
#: Has nnU-Net build the network. The bias makes tumour rare.
CHECKPOINT = """
import json, torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import PlansManager, nnUNetTrainer
torch.manual_seed(0)
plans = PlansManager("plans.json")
outputs = plans.get_label_manager(json.load(open("dataset.json"))).num_segmentation_heads
network = nnUNetTrainer.build_network_architecture(plans, plans.get_configuration("3d_fullres"), 4, outputs)
network.decoder.seg_layers[-1].bias.data -= 2
checkpoint = {"network_weights": network.state_dict(), "init_args": {"configuration": "3d_fullres"}}
checkpoint |= {"trainer_name": "nnUNetTrainer", "inference_allowed_mirroring_axes": (0, 1, 2)}
torch.save(checkpoint, "fold_0/checkpoint_final.pth")
"""


def one_case(scans: str | None, root: Path) -> Case:
    """The first case, linked into ``root / "case"``."""
    if not scans:
        write_phantoms(root / "phantoms", 1, spacing=1)
    case = find_cases(scans or root / "phantoms")[0]
    (root / "case").mkdir()
    for sequence, source in case.images.items():
        (root / f"case/case-{sequence}.nii.gz").symlink_to(source.path.resolve())
    return case


def results_folder(root: Path, plans: str | None) -> Path:
    (folder := root / RESULTS).joinpath("fold_0").mkdir(parents=True)
    for name, content in (("plans.json", PLANS), ("dataset.json", DATASET)):
        if plans:
            shutil.copyfile(Path(plans, name), folder / name)
        else:
            write_json(folder / name, content)
    subprocess.run([TOOLS / "python", "-W", "ignore", "-c", CHECKPOINT], cwd=folder, check=True)
    return folder


def zoo_bundle(folder: Path) -> Path:
    """The network, the preprocessing and the window of the model zoo's ``brats_mri_segmentation``."""
    network = {"blocks_down": [1, 2, 2, 4], "blocks_up": [1, 1, 1], "init_filters": 16, "dropout_prob": 0.2}
    network |= {"in_channels": 4, "out_channels": 3}
    config = {
        "network_def": {"_target_": "SegResNet", **network},
        "preprocessing": {"_target_": "NormalizeIntensityd", "keys": "image", "nonzero": True, "channel_wise": True},
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [240, 240, 160], "overlap": 0.5},
    }
    write_json(folder / "configs/inference.json", config)
    names = {"inputs": ["T1c", "T1", "T2", "FLAIR"], "outputs": ["TC", "WT", "ET"]}
    formats = {side: {"image": {"channel_def": dict(enumerate(listed))}} for side, listed in names.items()}
    write_json(folder / "configs/metadata.json", {"network_data_format": formats})
    torch.manual_seed(0)
    weights = SegResNet(**network).state_dict()
    weights["conv_final.2.conv.bias"] -= 2
    write_tensors(folder / "models/model.pt", weights)
    return folder


def speed(scans: str | None = None, plans: str | None = None, mirroring: bool = False) -> None:
    """Files to files, with one fold, in float32, on all cores. ``mirroring`` takes both eight times as long."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        case, folder = one_case(scans, root), results_folder(root, plans)
        (root / "numbered").mkdir()
        for channel, sequence in enumerate(channel_names(json.loads((folder / "dataset.json").read_bytes()))):
            path = case.images[str(sequence_named(sequence))].path
            (root / f"numbered/case_{channel:04d}.nii.gz").symlink_to(path.resolve())

        settings = {"dataset_dir": root / "case", "output_dir": root / "ours", "output_scheme": "decathlon"}
        settings |= {"source_bundle": folder, "nnunet_mirroring": mirroring, "device": "cpu"}
        ours = runner(BUNDLES / "source_unet/configs/inference.yaml", **settings)
        # Without its helper processes, which only cost time on one case.
        command = [TOOLS / "nnUNetv2_predict", "-i", root / "numbered", "-o", root / "theirs", "-npp", "0", "-nps", "0"]
        command += [
            "-d",
            "1",
            "-c",
            "3d_fullres",
            "-f",
            "0",
            "-device",
            "cpu",
            *([] if mirroring else ["--disable_tta"]),
        ]
        environment = os.environ | {"nnUNet_results": name}
        theirs = seconds(lambda: subprocess.run(command, env=environment, check=True, capture_output=True), repeats=1)

        found, wanted = (
            np.asarray(nib.load(root / f"{side}/case.nii.gz").dataobj) for side in ("ours/masks", "theirs")
        )
        wanted = np.where(wanted > 3, 0, wanted)  # a resection cavity is no tumour
        note = f"({(found != wanted).sum():,} of its {(wanted > 0).sum():,} tumour voxels differ)"
        row("nnU-Net, one case", ours.seconds, theirs, "nnUNetv2_predict", note)


def memory(scans: str | None = None, plans: str | None = None, models: str = "zoo nnunet", **settings: object) -> None:
    """The peak of ``vista_tta``, which labels the case, learns from it and segments it. ``settings`` are its keys."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        one_case(scans, root)
        for model in models.split():
            folder = zoo_bundle(root / model) if model == "zoo" else results_folder(root, plans)
            keys = {"source_bundle": folder, "dataset_dir": root / "case", "output_dir": root / f"{model}-out"}
            keys |= {"nnunet_mirroring": False, "device": "cpu", **settings}
            run = runner(BUNDLES / "vista_tta/configs/inference.yaml", **keys)
            row(f"adapting {model}", run.seconds, note=f"{run.peak_gb:.1f} GB at most")


if __name__ == "__main__":
    fire.Fire({"speed": speed, "memory": memory})
