"""Reading nnU-Net v2's ``plans.json`` and ``dataset.json``. Nothing that they name is imported."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from custom_components.errors import InputError
from custom_components.networks.planned_unet import Layers, PlannedUNet, Stage, VolumeNorm
from custom_components.transforms.planned_grid import Interpolation, PlannedGrid

#: All that is ever built, by the last part of the name that the plans give.
_IS_RESIDUAL = {"PlainConvUNet": False, "ResidualEncoderUNet": True}
_NORMS: dict[str, Callable[..., nn.Module]] = {"InstanceNorm3d": VolumeNorm, "BatchNorm3d": nn.BatchNorm3d}
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.LeakyReLU, nn.ReLU, nn.GELU, nn.SiLU, nn.ELU, nn.Mish)}
#: The orientation that each reader turns files to.
_READERS = dict.fromkeys(("SimpleITKIO", "NibabelIO")) | {
    "SimpleITKIOWithReorient": "RAS",
    "NibabelIOWithReorient": "RAS",
}
_ARGUMENTS = {
    *("n_stages", "features_per_stage", "kernel_sizes", "strides", "conv_op", "conv_bias", "deep_supervision"),
    *("n_conv_per_stage", "n_blocks_per_stage", "n_conv_per_stage_decoder"),
    *("norm_op", "norm_op_kwargs", "nonlin", "nonlin_kwargs", "dropout_op", "dropout_op_kwargs"),
}
_MOST_STAGES, _MOST_BLOCKS, _MOST_VOXELS = 10, 32, 2**25


class Plan:
    """One configuration of the plans, with what it inherits.

    Attributes:
        window: the ``patch_size``.
        architecture: the network's class and arguments, in the layout of nnU-Net 2.4 and later.
    """

    def __init__(self, plans: Mapping[str, Any], name: str) -> None:
        self.plans, self.settings = plans, _inherited(plans["configurations"], [name])
        self.window = tuple(int(side) for side in self.settings["patch_size"])
        if len(self.window) != 3:
            raise InputError(f"its configuration {name} is 2-D, which is not supported; give a 3d_fullres folder")
        if self.settings.get("previous_stage"):
            raise InputError(f"its configuration {name} is a cascade, which is not supported; give a 3d_fullres folder")
        if min(self.window) < 1 or math.prod(self.window) > _MOST_VOXELS:
            raise InputError(f"its patch_size is {list(self.window)}; it must have 1 to {_MOST_VOXELS:,} voxels")
        _supported("preprocessor", self.settings["preprocessor_name"], ["DefaultPreprocessor"])
        _supported("label manager", plans.get("label_manager", "LabelManager"), ["LabelManager"])
        self.architecture = self.settings.get("architecture") or _earlier_architecture(self.settings)

    def network(self, in_channels: int, out_channels: int, batch_norm: bool = False) -> PlannedUNet:
        """``batch_norm`` replaces other norm layers, as ``nnUNetTrainerBN`` does."""
        given = self.architecture["arch_kwargs"]
        is_residual = _IS_RESIDUAL[_supported("network", self.architecture["network_class_name"], _IS_RESIDUAL)]
        for key in given.keys() - _ARGUMENTS:
            if given[key]:
                raise InputError(f"its network's argument {key} is not supported")
        _supported("convolution", given["conv_op"], ["Conv3d"])
        if batch_norm and not str(given["norm_op"]).endswith("BatchNorm3d"):
            given = given | {"norm_op": "BatchNorm3d", "norm_op_kwargs": {}}
        norm = _NORMS[_supported("norm layer", given["norm_op"], _NORMS)]
        activation = _ACTIVATIONS[_supported("activation", given["nonlin"], _ACTIVATIONS)]
        layers = Layers(
            bool(given.get("conv_bias")),
            functools.partial(norm, **given.get("norm_op_kwargs") or {}),
            functools.partial(activation, **given.get("nonlin_kwargs") or {}),
        )
        stages = _stages(given, "n_blocks_per_stage" if is_residual else "n_conv_per_stage")
        steps = [math.prod(axis) for axis in zip(*(stage.stride for stage in stages), strict=True)]
        if any(side % step for side, step in zip(self.window, steps, strict=True)):
            raise InputError(f"its patch_size is {list(self.window)}, and its strides need multiples of {steps}")
        return PlannedUNet(in_channels, out_channels, stages, layers, is_residual)

    def grid(self, order: Sequence[int], has_classes: bool, orientation: str | None) -> PlannedGrid:
        """``order`` has each input channel's index in ``SEQUENCES``. ``orientation`` is that of the training files."""
        for scheme in self.settings["normalization_schemes"]:
            _supported("normalisation", scheme, ["ZScoreNormalization"])
        masked = [bool(flag) for _, flag in sorted(zip(order, self.settings["use_mask_for_norm"], strict=True))]
        transposition, spacing = self.plans["transpose_forward"], [float(side) for side in self.settings["spacing"]]
        if sorted(transposition) != [0, 1, 2] or len(spacing) != 3 or not all(0.1 <= side <= 20 for side in spacing):
            raise InputError(f"its transpose_forward {transposition} or its spacing {spacing} is not that of a 3-D MRI")
        codes = {"".join(axes) for one in itertools.product("LR", "PA", "IS") for axes in itertools.permutations(one)}
        if orientation is not None and orientation not in codes:
            raise InputError(f"its orientation is {orientation!r}; give three axis codes, such as LPS or RAS")
        turned = _READERS[_supported("reader", self.plans["image_reader_writer"], _READERS)] or orientation
        there, back = self._interpolation("data"), self._interpolation("probabilities")
        return PlannedGrid(transposition, spacing, masked, there, back, has_classes, turned)

    def _interpolation(self, what: str) -> Interpolation:
        _supported("resampling", self.settings[f"resampling_fn_{what}"], ["resample_data_or_seg_to_shape"])
        given = self.settings[f"resampling_fn_{what}_kwargs"]
        return Interpolation(given.get("order", 3), given.get("order_z", 0), given.get("force_separate_z", False))


def channel_names(dataset: Mapping[str, Any]) -> list[str]:
    names = dataset.get("channel_names") or dataset["modality"]
    return [names[number] for number in sorted(names, key=int)]


def output_names(dataset: Mapping[str, Any]) -> list[str]:
    """The label of each output channel: regions as they are listed, and classes in the order of their values."""
    labels = {
        name: {int(one) for one in value} if isinstance(value, list) else {int(value)}
        for name, value in dataset["labels"].items()
        if name != "ignore"
    }
    if any(len(values) > 1 for values in labels.values()):
        return [name for name, values in labels.items() if values != {0}]
    return sorted(labels, key=lambda name: min(labels[name]))


def _supported(kind: str, name: Any, known: Any) -> str:
    if (last := str(name).rpartition(".")[2]) not in known:
        raise InputError(f"its {kind} {name} is not supported, only {', '.join(known)}")
    return last


def _inherited(configurations: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    if (name := names[-1]) not in configurations or name in names[:-1]:
        raise InputError(f"plans.json does not define the configuration {name}, which the checkpoint was trained with")
    parent = configurations[name].get("inherits_from")
    return (_inherited(configurations, [*names, parent]) if parent else {}) | configurations[name]


def _earlier_architecture(settings: Mapping[str, Any]) -> dict[str, Any]:
    blocks, first, most = (
        settings[key] for key in ("n_conv_per_stage_encoder", "UNet_base_num_features", "unet_max_num_features")
    )
    arguments = {
        "n_stages": len(blocks),
        "features_per_stage": [min(first * 2**level, most) for level in range(len(blocks))],
        "kernel_sizes": settings["conv_kernel_sizes"],
        "strides": settings["pool_op_kernel_sizes"],
        "n_conv_per_stage": blocks,
        "n_blocks_per_stage": blocks,
        "n_conv_per_stage_decoder": settings["n_conv_per_stage_decoder"],
        **{"conv_op": "Conv3d", "conv_bias": True, "norm_op": "InstanceNorm3d", "norm_op_kwargs": {"affine": True}},
        **{"nonlin": "LeakyReLU", "nonlin_kwargs": {"inplace": True}},
    }
    return {"network_class_name": settings["UNet_class_name"], "arch_kwargs": arguments}


def _stages(given: Mapping[str, Any], blocks_key: str) -> list[Stage]:
    def listed(value: Any, count: int) -> list[Any]:
        return [value] * count if isinstance(value, int) else list(value)

    if not 2 <= (count := given["n_stages"]) <= _MOST_STAGES:
        raise InputError(f"its network has {count} stages; it must have 2 to {_MOST_STAGES}")
    down, up = listed(given[blocks_key], count), listed(given["n_conv_per_stage_decoder"], count - 1)
    if not all(1 <= blocks <= _MOST_BLOCKS for blocks in (*down, *up)):
        raise InputError(f"its network must have 1 to {_MOST_BLOCKS} blocks in each stage")
    kernels, strides = ([listed(one, 3) for one in listed(given[key], count)] for key in ("kernel_sizes", "strides"))
    if not all(side % 2 for kernel in kernels for side in kernel):
        raise InputError(f"its kernel sizes are {kernels}; they must be odd")
    columns = listed(given["features_per_stage"], count), kernels, strides, down, [*up[::-1], 0]
    return [Stage(*row) for row in zip(*columns, strict=True)]
