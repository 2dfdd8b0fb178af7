"""The inner maps of any 2-D U-shaped network."""

import contextlib
from typing import NamedTuple

import torch
from torch import Tensor, nn

from custom_components.errors import InputError


class Features(NamedTuple):
    """For each slice: the last of the smallest maps that a convolution reads, and the channels' mean of the very last.

    ``deepest`` is (N, D, h, w), and ``finest`` (N, 1, H, W).
    """

    deepest: Tensor
    finest: Tensor


def forward_with_features(network: nn.Module, slices: Tensor) -> tuple[Tensor, Features]:
    """The logits of ``slices`` (N, C, H, W), and the maps on the way to them."""
    maps: dict[str, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        maps["last"] = inputs[0]
        if inputs[0].shape[2:].numel() <= maps.setdefault("deepest", inputs[0]).shape[2:].numel():
            maps["deepest"] = inputs[0]

    with contextlib.ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        logits = network(slices)
    if not maps:
        raise InputError(f"{type(network).__name__} has no 2-D convolution, so selection finds no features in it")
    return logits, Features(maps["deepest"], torch.mean(maps["last"], dim=1, keepdim=True))
