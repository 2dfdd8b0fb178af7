"""Running a network over a volume in windows."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.modules.batchnorm import _BatchNorm

from custom_components import runtime
from custom_components.networks.moments import channel_moments

Inferer = Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor]


@dataclass(frozen=True)
class MirroredWindows:
    """nnU-Net's way: evenly spaced windows that overlap by half or more, each the mean over its mirror images.

    They are joined with Gaussian weights. As in nnU-Net, the sums are float16 and a CPU computes the network in
    float32. Either rounding decides more than one voxel in a thousand.

    Attributes:
        mirror_axes: of the three; every combination of them is averaged.
    """

    roi_size: tuple[int, ...]
    mirror_axes: tuple[int, ...] = ()

    def __call__(self, image: Tensor, network: Callable[[Tensor], Tensor]) -> Tensor:
        padded, inside = pad_to(image, self.roi_size)
        dtype = torch.float32 if torch.is_grad_enabled() else torch.float16
        weights = self._weights().to(image.device, dtype)
        sums: Any = None
        total = weights.new_zeros(padded.shape[2:])
        is_exact = image.is_cpu and runtime.requested_precision() == "auto"
        for starts in itertools.product(*map(_starts, padded.shape[2:], self.roi_size)):
            box: Any = (..., *(slice(start, start + side) for start, side in zip(starts, self.roi_size, strict=True)))
            with runtime.autocast(image, torch.float32) if is_exact else contextlib.nullcontext():
                logits = self._mean_of_mirrors(padded[box], network)
            if sums is None:
                sums = weights.new_zeros(*logits.shape[:2], *total.shape)
            sums[box] += logits * weights
            total[box] += weights
        return (sums / total)[inside]

    def _mean_of_mirrors(self, window: Tensor, network: Callable[[Tensor], Tensor]) -> Tensor:
        axes = [axis + 2 for axis in self.mirror_axes]
        mirrors = [mirror for count in range(len(axes) + 1) for mirror in itertools.combinations(axes, count)]
        views = (network(runtime.channels_last(window.flip(mirror))).float().flip(mirror) for mirror in mirrors)
        return sum(views, next(views)) / len(mirrors)

    def _weights(self) -> Tensor:
        """10 at the centre, with a deviation of an eighth of each side, and nowhere zero in float16."""
        x, y, z = (
            ((torch.arange(side, dtype=torch.float64) - side // 2) / (side / 8)).square().div(-2).exp()
            for side in self.roi_size
        )
        return (10 * x[:, None, None] * y[:, None] * z).half().clamp(min=2**-24)


def _starts(size: int, side: int) -> list[int]:
    count = math.ceil((size - side) / (side / 2)) + 1
    return [round((size - side) / max(count - 1, 1) * index) for index in range(count)]


def pad_to(image: Tensor, sides: Sequence[int]) -> tuple[Tensor, tuple[Any, ...]]:
    """``image`` amid zeros, at least as large as ``sides``, and where it lies."""
    missing = [max(side - size, 0) for side, size in zip(sides, image.shape[2:], strict=True)]
    inside = (slice(more // 2, more // 2 + size) for more, size in zip(missing, image.shape[2:], strict=True))
    margins = [margin for more in missing[::-1] for margin in (more // 2, more - more // 2)]
    return pad(image, margins) if any(missing) else image, (..., *inside)


def visit_windows(inferer: Inferer, image: Tensor, visit: Callable[[Tensor], Any]) -> None:
    """Show ``visit`` each window (C, ...) that ``inferer`` would give a network."""

    def stand_in(windows: Tensor) -> Tensor:
        for window in windows:
            visit(window)
        return windows.detach()[:, :1]

    inferer(image, stand_in)


def sample_windows(inferer: Inferer, image: Tensor, most_voxels: int) -> Tensor:
    """A batch of ``inferer``'s windows: all of them or, if too many, a range from the emptiest to the fullest."""
    fill: list[tuple[float, int]] = []
    visit_windows(inferer, image.detach(), lambda window: fill.append((float(window.std()), window[0].numel())))
    count = min(max(most_voxels // fill[0][1], 1), len(fill))
    ranked = np.argsort([spread for spread, _ in fill], kind="stable")
    chosen = set(ranked[((np.arange(count) + 0.5) * len(fill) / count).astype(int)].tolist())
    windows, numbers = [], itertools.count()

    def keep(window: Tensor) -> None:
        if next(numbers) in chosen:
            windows.append(window.clone())

    visit_windows(inferer, image, keep)
    return runtime.channels_last(torch.stack(windows))


@contextlib.contextmanager
def batch_statistics(network: nn.Module, run: Callable[[], Any]) -> Iterator[None]:
    """Within this, batch norm in training mode keeps to the statistics of the one batch that ``run`` shows it."""
    layers: list[Any] = [
        layer
        for layer in network.modules()
        if isinstance(layer, _BatchNorm) and layer.training and layer.track_running_stats
    ]
    found = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        means, variances = channel_moments(inputs[0])
        found[layer] = means.mean(dim=0), variances.mean(dim=0) + means.var(dim=0, correction=0)

    with contextlib.ExitStack() as hooks, torch.set_grad_enabled(torch.is_grad_enabled() and not layers):
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        run()
    stored = {layer: (layer.running_mean, layer.running_var) for layer in layers if layer in found}
    try:
        for layer in stored:
            layer.eval()
            layer.running_mean, layer.running_var = found[layer]
        yield
    finally:
        for layer, statistics in stored.items():
            layer.train()
            layer.running_mean, layer.running_var = statistics
