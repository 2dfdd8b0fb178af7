"""The inner maps of any U-shaped network."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from monai.inferers import SlidingWindowInferer
from torch import Tensor, nn

from custom_components.errors import InputError
from custom_components.networks.windows import MirroredWindows
from custom_components.networks.wrapped import WrappedNetwork
from custom_components.runtime import autocast, channels_last
from custom_components.runtime.screening import ScreenedDynUNet

_CONVOLUTIONS = {4: (nn.Conv2d, nn.ConvTranspose2d), 5: (nn.Conv3d, nn.ConvTranspose3d)}


class Features(NamedTuple):
    """For each slice: the last of the smallest maps that a convolution reads, and the channels' mean of the very last.

    ``deepest`` is (N, D, h, w), and ``finest`` (N, 1, H, W). Those of volumes have one more axis.
    """

    deepest: Tensor
    finest: Tensor


def forward_with_features(network: nn.Module, slices: Tensor) -> tuple[Tensor, Features]:
    """The logits of ``slices`` (N, C, H, W) or of volumes, and the maps on the way to them."""
    maps: dict[str, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor | list[Tensor]]) -> None:
        if not isinstance(inputs[0], Tensor):  # a skip connection's parts, which are neither the smallest nor the last
            return
        maps["last"] = inputs[0]
        if inputs[0].shape[2:].numel() <= maps.setdefault("deepest", inputs[0]).shape[2:].numel():
            maps["deepest"] = inputs[0]

    with contextlib.ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, _CONVOLUTIONS[slices.ndim]):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        logits = network(slices)
    if not maps:
        raise InputError(
            f"{type(network).__name__} has no {slices.ndim - 2}-D convolution that selection can read features from; "
            "choose a selector that needs none, such as rua"
        )
    return logits, Features(maps["deepest"], torch.mean(maps["last"], dim=1, keepdim=True))


def volume_features(
    network: nn.Module, image: Tensor, kind: str, inferer: Callable[..., Tensor] | None = None
) -> Tensor:
    """One kind of ``Features`` (D, x, y, z) of a 3-D network, over the whole of ``image`` (1, C, X, Y, Z).

    ``inferer``, such as a ``SlidingWindowInferer``, joins the windows' features as it does their logits.
    """
    if isinstance(network, ScreenedDynUNet):  # its layers see only parts of the image
        network = network.network
    if isinstance(network, WrappedNetwork):
        own: Any = network.inferer
        if isinstance(own, MirroredWindows):  # Features do not mirror as logits do.
            own = SlidingWindowInferer(own.roi_size, overlap=0)
        return volume_features(network.folds[0], image[:, network.input_order], kind, own)

    def predict(window: Tensor) -> Tensor:
        with autocast(window):
            return getattr(forward_with_features(network, channels_last(window))[1], kind).float()

    return (inferer(image, predict) if inferer else predict(image))[0]
