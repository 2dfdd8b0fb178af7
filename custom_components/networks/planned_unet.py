"""The U-Net that nnU-Net's plans describe, with a plain or a residual encoder.

Its layers have the names that they have in nnU-Net's checkpoints, so that those load.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from custom_components.networks.moments import channel_moments
from custom_components.runtime.winograd import WinogradConv3d


class Stage(NamedTuple):
    """One resolution: ``blocks`` convolutions or residual blocks down, and ``decoder_blocks`` convolutions up."""

    features: int
    kernel: Sequence[int]
    stride: Sequence[int]
    blocks: int
    decoder_blocks: int


class Layers(NamedTuple):
    """What follows each convolution. ``norm`` takes the number of channels."""

    bias: bool
    norm: Callable[[int], nn.Module]
    activation: Callable[[], nn.Module]


class VolumeNorm(nn.GroupNorm):
    """Instance norm for channels-last volumes. On a CPU, and without gradients, it overwrites its input."""

    def __init__(self, channels: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(channels, channels, eps, affine)

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not input.is_cpu or input.dtype != torch.float32:
            return super().forward(input)
        mean, variance = channel_moments(input)
        scale = (variance + self.eps).rsqrt() * (self.weight if self.affine else 1)
        shift = (self.bias if self.affine else 0) - mean * scale
        return torch.addcmul(shift[..., None, None, None], input, scale[..., None, None, None], out=input)


class PlannedUNet(nn.Module):
    """Logits (N, ``out_channels``, ...) for images whose sides are multiples of the strides' products."""

    def __init__(
        self, in_channels: int, out_channels: int, stages: Sequence[Stage], layers: Layers, residual: bool = False
    ) -> None:
        super().__init__()
        stem: nn.Module = nn.Identity()
        if residual:
            stem = _convolutions(in_channels, stages[0]._replace(stride=(1, 1, 1), blocks=1), layers)
            in_channels = stages[0].features
        widths = [in_channels, *(stage.features for stage in stages)]
        down = [
            _residual_blocks(width, stage, layers) if residual else nn.Sequential(_convolutions(width, stage, layers))
            for width, stage in zip(widths, stages, strict=False)
        ]
        self.encoder: Any = nn.ModuleDict({"stem": stem, "stages": nn.ModuleList(down)})

        enlargers, up = nn.ModuleList(), nn.ModuleList()
        for below, stage in zip(stages[:0:-1], stages[-2::-1], strict=True):
            step: Any = tuple(below.stride)
            enlargers.append(nn.ConvTranspose3d(below.features, stage.features, step, step, bias=layers.bias))
            level = stage._replace(stride=(1, 1, 1), blocks=stage.decoder_blocks)
            up.append(_convolutions(2 * stage.features, level, layers))
        # The heads of the coarser levels serve only nnU-Net's training.
        head = nn.ModuleDict({str(len(up) - 1): nn.Conv3d(stages[0].features, out_channels, 1)})
        self.decoder: Any = nn.ModuleDict({"transpconvs": enlargers, "stages": up, "seg_layers": head})

    def forward(self, image: Tensor) -> Tensor:
        maps, skips = self.encoder.stem(image), []
        for stage in self.encoder.stages:
            skips.append(maps := stage(maps))
        skips.pop()
        for enlarger, stage in zip(self.decoder.transpconvs, self.decoder.stages, strict=True):
            maps = [enlarger(maps), skips.pop()]
            for unit in stage.convs:  # One by one, so that those two are freed after the first.
                maps = unit(maps)
        (head,) = self.decoder.seg_layers.values()
        return head(maps)


class _Residual(nn.Module):
    def __init__(self, width: int, stage: Stage, layers: Layers) -> None:
        super().__init__()
        linear = layers._replace(activation=nn.Identity)
        self.conv1 = _unit(width, stage.features, stage.kernel, stage.stride, layers)
        self.conv2 = _unit(stage.features, stage.features, stage.kernel, (1, 1, 1), linear)
        self.skip, self.activation = nn.Sequential(), layers.activation()
        if max(stage.stride) > 1:
            step: Any = tuple(stage.stride)
            self.skip.append(nn.AvgPool3d(step))
        if width != stage.features:
            self.skip.append(_unit(width, stage.features, (1, 1, 1), (1, 1, 1), linear._replace(bias=False)))

    def forward(self, maps: Tensor) -> Tensor:
        return self.activation(self.conv2(self.conv1(maps)) + self.skip(maps))


def _residual_blocks(width: int, stage: Stage, layers: Layers) -> nn.Module:
    further = [_Residual(stage.features, stage._replace(stride=(1, 1, 1)), layers) for _ in range(stage.blocks - 1)]
    return _named(blocks=nn.Sequential(_Residual(width, stage, layers), *further))


def _convolutions(width: int, stage: Stage, layers: Layers) -> nn.Module:
    further = [_unit(stage.features, stage.features, stage.kernel, (1, 1, 1), layers) for _ in range(stage.blocks - 1)]
    return _named(convs=nn.Sequential(_unit(width, stage.features, stage.kernel, stage.stride, layers), *further))


def _unit(width: int, features: int, kernel: Any, stride: Any, layers: Layers) -> nn.Module:
    padding: Any = tuple(size // 2 for size in kernel)
    convolution = WinogradConv3d(width, features, tuple(kernel), tuple(stride), padding, bias=layers.bias)
    return _named(conv=convolution, norm=layers.norm(features), activation=layers.activation())


def _named(**layers: nn.Module) -> nn.Sequential:
    sequence = nn.Sequential()
    for name, layer in layers.items():
        sequence.add_module(name, layer)
    return sequence
