"""The first-order linear recurrence at the heart of Mamba, as a parallel scan in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from custom_components.networks.layers import is_eager


def linear_scan(decay: Tensor, drive: Tensor) -> Tensor:
    """Return every state of ``h[t] = decay[t] · h[t − 1] + drive[t]``, starting from ``h[−1] = 0``.

    This is a Brent–Kung scan: work linear in the length L, in about 3·log₂ L tensor operations forward and
    2·log₂ L backward. Decays are only ever multiplied, never divided or passed through a logarithm, so a decay
    of exactly 0 and a product that underflows are both harmless.

    Args:
        decay: (N, L, E), normally in [0, 1].
        drive: (N, L, E), of the same dtype.

    Example:
        >>> linear_scan(torch.full((1, 3, 1), 0.5), torch.ones(1, 3, 1)).flatten()
        tensor([1.0000, 1.5000, 1.7500])
    """
    if not torch.jit.is_scripting():  # noqa: SIM102
        if is_eager():
            return _InPlaceScan.apply(decay, drive)
    states = drive.clone()
    for first, gap, weight in _sweeps(decay):
        sources = states[:, first : -gap : 2 * gap].clone()
        states[:, first + gap :: 2 * gap] = states[:, first + gap :: 2 * gap] + weight * sources
    return states


def _sweeps(decay: Tensor) -> list[tuple[int, int, Tensor]]:
    """Plan the scan as sweeps ``(first, gap, weight)``, to be applied in order to a copy of the drive.

    A sweep does ``h[t + gap] += weight · h[t]`` for t = first, first + 2·gap, …, where the weight is the product
    of the decays in between. Rising gaps total ever longer blocks; falling gaps hand those totals on.
    """
    rising: list[tuple[int, int, Tensor]] = []
    falling: list[tuple[int, int, Tensor]] = []
    gap = 1
    while decay.shape[1] > 1:
        rising.append((gap - 1, gap, decay[:, 1::2]))
        if decay.shape[1] > 2:
            falling.insert(0, (2 * gap - 1, gap, decay[:, 2::2]))
        decay = decay[:, 1::2] * decay[:, :-1:2]
        gap *= 2
    return rising + falling


class _InPlaceScan(torch.autograd.Function):
    """The sweeps in one buffer. They are linear in the drive, so the backward pass is their transpose."""

    @staticmethod
    def forward(ctx: Any, decay: Tensor, drive: Tensor) -> Tensor:
        sweeps = _sweeps(decay)
        states = drive.clone()
        for first, gap, weight in sweeps:
            states[:, first + gap :: 2 * gap].addcmul_(weight, states[:, first : -gap : 2 * gap])
        ctx.places = [(first, gap) for first, gap, _ in sweeps]
        ctx.save_for_backward(states, *(weight for _, _, weight in sweeps))
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor, Tensor]:
        states, *weights = ctx.saved_tensors
        grad_drive = grad_states.clone(memory_format=torch.contiguous_format)
        for (first, gap), weight in zip(reversed(ctx.places), reversed(weights), strict=True):
            grad_drive[:, first : -gap : 2 * gap].addcmul_(weight, grad_drive[:, first + gap :: 2 * gap])
        grad_decay = torch.empty_like(grad_drive)
        grad_decay[:, :1].zero_()
        torch.mul(grad_drive[:, 1:], states[:, :-1], out=grad_decay[:, 1:])
        return grad_decay, grad_drive
