"""Runs in nnU-Net's environment: plan, preprocess and train the data sets in ``nnUNet_raw``, as tiny models."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor
from nnunetv2.experiment_planning.plan_and_preprocess_api import plan_experiments, preprocess
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer


def prepare(number, planner, transposition):
    extractor = DatasetFingerprintExtractor(number, num_processes=1)
    extractor.num_foreground_voxels_for_intensitystats = 10_000
    extractor.run()
    os.environ["nnUNet_n_proc_DA"] = "1"  # noqa: SIM112  The planner takes it for its number of threads.
    name = plan_experiments([number], planner)
    (path,) = Path(os.environ["nnUNet_preprocessed"]).glob(f"Dataset{number:03d}_*/{name}.json")  # noqa: SIM112
    plans = json.loads(path.read_text())
    plans |= {"transpose_forward": transposition, "transpose_backward": np.argsort(transposition).tolist()}
    configuration = plans["configurations"]["3d_fullres"]
    configuration |= {"patch_size": [24, 28, 22], "batch_size": 2}
    arguments = configuration["architecture"]["arch_kwargs"]
    arguments |= {"n_stages": 3, "features_per_stage": [8, 16, 32], "n_conv_per_stage_decoder": [2, 1]}
    arguments |= {"kernel_sizes": [[1, 3, 3], [3, 3, 3], [3, 3, 3]], "strides": [[1, 1, 1], [2, 2, 2], [2, 2, 1]]}
    arguments["n_conv_per_stage" if "n_conv_per_stage" in arguments else "n_blocks_per_stage"] = [1, 2, 2]
    path.write_text(json.dumps(plans))
    preprocess([number], name, ["3d_fullres"], [1], verbose=False)
    return plans, json.loads(path.with_name("dataset.json").read_text())


def train(plans, dataset, fold):
    """The stock trainer, but for Adam and a short schedule."""
    torch.manual_seed(0 if fold == "all" else fold)
    np.random.seed(0)
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112  No processes for augmentation.
    trainer = nnUNetTrainer(plans | {"continue_training": False}, "3d_fullres", fold, dataset, torch.device("cpu"))
    trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 1, 60, 1
    trainer.oversample_foreground_percent = 0.5

    def adam():
        optimizer = torch.optim.Adam(trainer.network.parameters(), 0.03)
        return optimizer, PolyLRScheduler(optimizer, 0.03, 1)

    trainer.configure_optimizers = adam
    trainer.run_training()


if __name__ == "__main__":
    for number, planner, transposition, folds in json.loads(sys.argv[1]):
        plans, dataset = prepare(number, planner, transposition)
        for fold in folds:
            train(plans, dataset, fold)
