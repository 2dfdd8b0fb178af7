"""A tiny nnU-Net results folder, made without nnU-Net. ``tests/nnunet`` has the real ones."""

import copy
import functools
import json
import re

import numpy as np
import torch

from custom_components.cases import make_phantom
from custom_components.imaging.resampling import z_score
from custom_components.models.plans import Plan
from custom_components.training import RegionLoss

RESAMPLING = "resample_data_or_seg_to_shape"
ARGUMENTS = {
    **{"n_stages": 2, "features_per_stage": [8, 8], "kernel_sizes": [[3, 3, 3]] * 2, "strides": [[1] * 3, [2] * 3]},
    **{"n_conv_per_stage": [1, 1], "n_conv_per_stage_decoder": [1], "conv_op": "torch.nn.modules.conv.Conv3d"},
    **{"norm_op": "torch.nn.modules.instancenorm.InstanceNorm3d", "norm_op_kwargs": {"eps": 1e-5, "affine": True}},
    **{"conv_bias": True, "nonlin": "torch.nn.LeakyReLU", "nonlin_kwargs": {"inplace": True}, "dropout_op": None},
}
CONFIGURATION = {
    **{"preprocessor_name": "DefaultPreprocessor", "patch_size": [20, 24, 24], "spacing": [6.0, 6.0, 6.0]},
    **{"normalization_schemes": ["ZScoreNormalization"] * 4, "use_mask_for_norm": [True] * 4},
    **{"resampling_fn_data": RESAMPLING, "resampling_fn_data_kwargs": {"order": 3, "force_separate_z": None}},
    **{"resampling_fn_probabilities": RESAMPLING, "resampling_fn_probabilities_kwargs": {"order": 1}},
    "architecture": {"network_class_name": "some.unet.PlainConvUNet", "arch_kwargs": ARGUMENTS},
}
PLANS = {
    **{"image_reader_writer": "SimpleITKIO", "transpose_forward": [0, 1, 2], "transpose_backward": [0, 1, 2]},
    "configurations": {"base": CONFIGURATION, "3d_fullres": {"inherits_from": "base"}},
}
DATASET = {
    "channel_names": {"0": "t1c", "1": "t1", "2": "t2f", "3": "t2"},
    "labels": {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": 3},
    **{
        "regions_class_order": [1, 2, 3],
        "file_ending": ".nii.gz",
        "dataset": {"Smith": {"label": "/ward/Smith.nii.gz"}},
    },
}


@functools.cache
@torch.enable_grad()
def _weights():
    torch.manual_seed(0)
    network = Plan(PLANS, "3d_fullres").network(4, 3)
    network.decoder.seg_layers["0"].bias.data.fill_(-3)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    examples = [make_phantom(seed, spacing=6) for seed in range(1, 5)]
    for step in range(40):
        image, levels = examples[step % 4]
        box = (..., slice(1, 25), slice(4, 28), slice(3, 23))
        optimizer.zero_grad()
        logits = network(z_score(image)[None, [1, 0, 3, 2]][box].transpose(2, 4)).transpose(2, 4)
        RegionLoss()(logits.flip(1), levels[None, None][box]).backward()
        optimizer.step()
    weights = dict(network.state_dict())
    weights |= {re.sub(r"\.conv\.", ".all_modules.0.", name): value for name, value in weights.items()}
    return weights | {f"decoder.{name}": value for name, value in weights.items() if name.startswith("encoder")}


def write_results(root, folds=(0,), edit=None):
    """``edit`` gets the ``plans``, their ``base`` configuration, the ``dataset`` and the ``checkpoint`` to change."""
    plans, dataset = copy.deepcopy((PLANS, DATASET))
    checkpoint = {
        **{"network_weights": dict(_weights()), "trainer_name": "nnUNetTrainer", "_best_ema": np.float32(0.9)},
        **{"init_args": {"configuration": "3d_fullres", "device": torch.device("cpu")}, "logging": [np.float64(1)]},
        "inference_allowed_mirroring_axes": (2,),
    }
    if edit:
        edit(plans=plans, base=plans["configurations"]["base"], dataset=dataset, checkpoint=checkpoint)
    root.mkdir(parents=True, exist_ok=True)
    for fold in folds:
        (root / f"fold_{fold}").mkdir()
        torch.save(checkpoint, root / f"fold_{fold}/checkpoint_final.pth")
    (root / "plans.json").write_text(json.dumps(plans))
    (root / "dataset.json").write_text(json.dumps(dataset))
    return root
