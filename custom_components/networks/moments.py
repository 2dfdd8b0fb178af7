"""The statistics that norm layers take from their input, and applying a window's to a patch of it.

Instance and group norm make a network's answer depend on all that it is shown. On a patch around a tumour, such a
network gives other logits than on the window that it was trained for. With the window's statistics it gives about
the same, and only the patch needs memory for gradients.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

#: For each norm layer, the mean and the variance (N, C) by which it divides each channel.
Moments = Mapping[nn.Module, tuple[Tensor, Tensor]]
_CACHED_VALUES = 2**18


def channel_moments(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance (N, C) of maps (N, C, ...), without gradients. Channels-last maps are read once."""
    rows = maps.detach().movedim(1, -1)
    rows = rows.reshape(len(maps), -1, rows.shape[-2] * rows.shape[-1])
    total = rows.new_zeros(2, len(maps), rows.shape[2], dtype=torch.float64)
    parts = rows.split(max(_CACHED_VALUES // rows.shape[2], 1), dim=1) if maps.is_cpu else [rows]
    for part in parts:
        part = part.to(torch.promote_types(part.dtype, torch.float32))
        total[0] += part.sum(dim=1)
        total[1] += part.square().sum(dim=1)
    mean, square = total.unflatten(2, (-1, maps.shape[1])).mean(dim=2) / rows.shape[1]
    dtype = torch.promote_types(maps.dtype, torch.float32)
    return mean.to(dtype), (square - mean.square()).clamp(min=0).to(dtype)


def spatial_norms(network: nn.Module) -> list[nn.Module]:
    """The layers that normalise by statistics over the whole of their input."""
    return [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.GroupNorm) or (isinstance(layer, nn.InstanceNorm3d) and not layer.track_running_stats)
    ]


@torch.no_grad()
def measure_moments(network: nn.Module, window: Tensor) -> Moments:
    """What the ``spatial_norms`` of ``network`` find in ``window``."""
    found: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    layers = spatial_norms(network)
    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda at, inputs: _record(found, at, inputs[0])))
        if layers:
            network(window)
    return found


@contextlib.contextmanager
def using_moments(moments: Moments) -> Iterator[None]:
    """Within this, the layers normalise by ``moments``.

    As in batch renormalisation, a layer's own result is rescaled by constants, so its gradient still knows that
    shifting or scaling the input changes nothing.
    """
    own: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def correct(layer: Any, _: Any, output: Tensor) -> Tensor:
        (mean, variance), (new_mean, new_variance) = own[layer], moments[layer]
        ratio = ((variance + layer.eps) / (new_variance + layer.eps)).sqrt()
        offset = (mean - new_mean) * (new_variance + layer.eps).rsqrt()
        if layer.weight is not None:
            offset = offset * layer.weight + (1 - ratio) * layer.bias
        shape = (*ratio.shape, *[1] * (output.ndim - 2))
        return torch.addcmul(offset.view(shape), output, ratio.view(shape)).to(output.dtype)

    with contextlib.ExitStack() as hooks:
        for layer in moments:
            hooks.enter_context(layer.register_forward_pre_hook(lambda at, inputs: _record(own, at, inputs[0])))
            hooks.enter_context(layer.register_forward_hook(correct))
        yield


def _record(found: dict[nn.Module, tuple[Tensor, Tensor]], layer: nn.Module, maps: Tensor) -> None:
    mean, variance = channel_moments(maps)
    if isinstance(layer, nn.GroupNorm):
        means, variances = (part.unflatten(1, (layer.num_groups, -1)) for part in (mean, variance))
        pooled = means.mean(dim=2), variances.mean(dim=2) + means.var(dim=2, correction=0)
        mean, variance = (part.repeat_interleave(means.shape[2], dim=1) for part in pooled)
    found[layer] = mean, variance
