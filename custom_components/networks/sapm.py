"""SAPM, the structure-aware prompt Mamba: context from the whole slice, at a cost linear in its pixels."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from custom_components.networks.layers import ChannelNorm, depthwise, pointwise, to_image, to_tokens
from custom_components.networks.prompt import PromptRouter
from custom_components.networks.scan import linear_scan
from custom_components.networks.state_fusion import StateFusion


class SAPM(nn.Module):
    """A selective scan of state size 1 over the pixels of an (N, C, H, W) image, in row-major order::

        u, z = Linear(x);  u ← SiLU(DepthWise3×3(u))      2C channels each
        Δ, B, C = functions of u                          Δ > 0 for each channel; one B and one C a pixel
        hₜ = exp(Δₜ·A)·hₜ₋₁ + Δₜ·Bₜ·uₜ                     A = −exp(log_rate)
        yₜ = (Cₜ + Pₜ)·ĥₜ + D·uₜ                           ĥ = StateFusion(h), P = PromptRouter(x), D = skip
        output = Linear(LayerNorm(y)·SiLU(z))

    Args:
        channels: C.
        plain: plain Mamba, with ĥ = h and P = 0.
    """

    def __init__(self, channels: int, plain: bool = False) -> None:
        super().__init__()
        inner = 2 * channels
        self.rank = math.ceil(channels / 16)
        self.to_signal = pointwise(channels, inner)
        self.to_gate = pointwise(channels, inner)
        self.local = depthwise(inner, (3, 3), bias=True)
        self.to_selection = pointwise(inner, self.rank + 2)
        self.to_step = pointwise(self.rank, inner, bias=True)
        self.to_step.bias = nn.Parameter(initial_step_bias(inner))
        self.log_rate = nn.Parameter(torch.zeros(inner))
        self.skip = nn.Parameter(torch.ones(inner))
        self.fusion = nn.Identity() if plain else StateFusion(inner)
        self.prompt = None if plain else PromptRouter(channels)
        self.norm = ChannelNorm(inner)
        self.to_output = pointwise(inner, channels)

    def forward(self, x: Tensor) -> Tensor:
        signal = silu(self.local(self.to_signal(x)))
        step, write, read = self.to_selection(signal).split([self.rank, 1, 1], dim=1)
        states = self.fusion(self._states(signal, self.to_step(step), write))
        if self.prompt is not None:
            read = read + self.prompt(x)
        y = torch.addcmul(signal * self.skip.view(-1, 1, 1), states, read)
        return self.to_output(self.norm(y) * silu(self.to_gate(x)))

    def _states(self, signal: Tensor, raw_step: Tensor, write: Tensor) -> Tensor:
        """The states h as an image. The scan is in float32 at least: half precision rounds a slow decay to 1."""
        dtype = torch.promote_types(signal.dtype, torch.float32)
        step = softplus(to_tokens(raw_step).to(dtype))
        decay = torch.exp(step * -self.log_rate.to(dtype).exp())
        states = linear_scan(decay, step * to_tokens(signal) * to_tokens(write))
        return to_image(states, signal.shape[2], signal.shape[3]).to(signal.dtype)


def initial_step_bias(channels: int) -> Tensor:
    """Biases whose softplus is log-uniform in [0.001, 0.1]."""
    step = torch.empty(channels).uniform_(math.log(0.001), math.log(0.1)).exp()
    return step.expm1().log()
