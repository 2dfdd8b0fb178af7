"""VMamba's visual state-space block, of which VM-UNet and Swin-UMamba are built."""

import math
from collections.abc import Sequence

import torch
from monai.networks.layers import DropPath
from torch import Tensor, nn
from torch.nn.functional import silu, softplus
from torch.utils.checkpoint import checkpoint

from custom_components.networks.encoder import PatchMerging
from custom_components.networks.layers import ChannelNorm, depthwise, pointwise, to_image, to_tokens
from custom_components.networks.sapm import initial_step_bias
from custom_components.networks.scan import linear_scan


def projection(in_channels: int, out_channels: int) -> nn.Conv2d:
    """A linear map of each pixel's channels, without bias, whose weights start with a deviation of 0.02."""
    layer = pointwise(in_channels, out_channels)
    nn.init.normal_(layer.weight, std=0.02)
    return layer


class SelectiveScan(nn.Module):
    """Mamba's recurrence along (N, L, E) tokens u, with ``state_size`` states for each channel::

        Δ, B, C = functions of uₜ                Δ > 0 for each channel; B and C for each state
        hₜ = exp(Δ·A)·hₜ₋₁ + Δ·B·uₜ              A = −exp(log_rate)
        yₜ = ⟨C, hₜ⟩ + D·uₜ                      D = skip

    The states are float32 at least. They are ``state_size`` times the input, so the backward pass computes them again.
    """

    def __init__(self, channels: int, rank: int, state_size: int) -> None:
        super().__init__()
        self.sizes = [rank, state_size, state_size]
        self.to_selection = nn.Linear(channels, sum(self.sizes), bias=False)
        self.to_step = nn.Linear(rank, channels)
        self.to_step.bias = nn.Parameter(initial_step_bias(channels))
        self.log_rate = nn.Parameter(torch.arange(1.0, state_size + 1).log().repeat(channels, 1))
        self.skip = nn.Parameter(torch.ones(channels))

    def forward(self, tokens: Tensor) -> Tensor:
        dtype = torch.promote_types(tokens.dtype, torch.float32)
        step, write, read = self.to_selection(tokens).split(self.sizes, dim=2)
        inputs = [part.to(dtype) for part in (tokens, self.to_step(step), write, read, self.log_rate)]
        if self.training:
            y = checkpoint(_recurrence, *inputs, use_reentrant=False, preserve_rng_state=False)
        else:
            y = _recurrence(*inputs)
        return torch.addcmul(y, inputs[0], self.skip)


def _recurrence(tokens: Tensor, raw_step: Tensor, write: Tensor, read: Tensor, log_rate: Tensor) -> Tensor:
    """The states are (N, L, state_size, E), so that every product runs along the channels."""
    step = softplus(raw_step)
    decay = torch.exp(step[:, :, None] * -log_rate.T.contiguous().exp())
    drive = (step * tokens)[:, :, None] * write[..., None]
    states = linear_scan(decay.flatten(2), drive.flatten(2)).view_as(drive)
    return (states * read[..., None]).sum(dim=2)


class VSSBlock(nn.Module):
    """``x + DropPath(SS2D(LayerNorm(x)))`` on (N, C, H, W).

    SS2D scans 2C channels by rows and by columns, each forwards and backwards, and gates the sum of the four.
    """

    def __init__(self, channels: int, state_size: int, drop_path: float) -> None:
        super().__init__()
        inner = 2 * channels
        self.input_norm, self.norm = ChannelNorm(channels), ChannelNorm(inner)
        self.to_signal, self.to_gate = projection(channels, inner), projection(channels, inner)
        self.local = depthwise(inner, (3, 3), bias=True)
        self.scans = nn.ModuleList(SelectiveScan(inner, math.ceil(channels / 16), state_size) for _ in range(4))
        self.to_output, self.drop_path = projection(inner, channels), DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.input_norm(x)
        signal = silu(self.local(self.to_signal(normed)))
        y = self._both_ways(signal, 0) + self._both_ways(signal.mT, 2).mT
        return x + self.drop_path(self.to_output(self.norm(y) * silu(self.to_gate(normed))))

    def _both_ways(self, image: Tensor, first: int) -> Tensor:
        tokens = to_tokens(image)
        y = self.scans[first](tokens) + self.scans[first + 1](tokens.flip(1)).flip(1)
        return to_image(y, image.shape[2], image.shape[3])


def vss_stages(widths: Sequence[int], depths: Sequence[int], state_size: int, rates: Tensor) -> nn.ModuleList:
    """A run of blocks for each width. ``rates`` has each block's DropPath rate."""
    return nn.ModuleList(
        nn.Sequential(*(VSSBlock(width, state_size, rate) for rate in own.tolist()))
        for width, own in zip(widths, rates.split(list(depths)), strict=True)
    )


class VSSEncoder(nn.Module):
    """Four stages of widths C to 8C, with patch merging between them. Returns each stage's input and its output."""

    def __init__(self, width: int, depths: Sequence[int], state_size: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 8 * width]
        self.stages = vss_stages(widths, depths, state_size, torch.linspace(0, 0.2, sum(depths), device="cpu"))
        merges = [PatchMerging(channels) for channels in widths[:-1]]
        for merge in merges:
            nn.init.normal_(merge.reduce.weight, std=0.02)
        self.merges = nn.ModuleList([nn.Identity(), *merges])

    def forward(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        inputs, outputs = [], []
        for merge, stage in zip(self.merges, self.stages, strict=True):
            inputs.append(merge(x))
            x = stage(inputs[-1])
            outputs.append(x)
        return inputs, outputs
