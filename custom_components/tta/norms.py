"""A network seen through its normalisation layers, which are all that most methods change."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.optim.swa_utils import get_ema_multi_avg_fn

from custom_components import runtime
from custom_components.errors import InputError

_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm)


class NormLayers:
    """Calls ``network``, and lists its ``norms`` and, among them, the ``batch_norms`` that keep statistics."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.norms = nn.ModuleList(layer for layer in network.modules() if isinstance(layer, _NORMS))
        self.batch_norms = [norm for norm in self.norms if isinstance(norm, _BatchNorm) and norm.track_running_stats]

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        return runtime.forward(self.network, image)

    def copy(self) -> "NormLayers":
        """A copy that owns its norm layers and shares every other weight."""
        others = [layer for layer in self.network.modules() if not isinstance(layer, _NORMS)]
        shared = {id(weight): weight for layer in others for weight in layer.parameters(recurse=False)}
        return NormLayers(copy.deepcopy(self.network, shared))

    def unfreeze(self) -> list[nn.Parameter]:
        """The scales and shifts, ready to be trained."""
        if not (parameters := list(self.norms.requires_grad_(True).parameters())):
            raise InputError(f"{type(self.network).__name__} has nothing to adapt: no norm layer has a scale or shift")
        return parameters

    def require_statistics(self) -> None:
        if not self.batch_norms:
            raise InputError(f"{type(self.network).__name__} has nothing to adapt: this method needs batch norm")

    @contextlib.contextmanager
    def measuring(self, momentum: float | None) -> Iterator[None]:
        """Within this, batch norm uses each input's statistics, and moves its own towards them. Not so with None."""
        for layer in self.batch_norms:
            layer.momentum = momentum
            layer.train(momentum is not None)
        try:
            yield
        finally:
            self.norms.eval()

    @torch.no_grad()
    def follow(self, other: "NormLayers", decay: float) -> None:
        """Parameters ← decay·own + (1 − decay)·the other's, and the batch statistics are copied."""
        if own := list(self.norms.parameters()):
            get_ema_multi_avg_fn(decay)(own, list(other.norms.parameters()), None)
        runtime.copy_buffers(other.norms, self.norms)


@contextlib.contextmanager
def before_each(layers: Sequence[_BatchNorm], visit: Callable[[int, torch.Tensor], None]) -> Iterator[None]:
    """Within this, ``visit`` gets each layer's index and the mean and variance (2, C) of its input, before it runs.

    It gets a layer's first input only. A ``WrappedNetwork`` makes that one batch of windows from all over the case.
    """
    seen = set()

    def hook(layer: Any, inputs: tuple[torch.Tensor]) -> None:
        if layer not in seen:
            seen.add(layer)
            with torch.autocast(inputs[0].device.type, enabled=False):
                visit(layers.index(layer), _moments(inputs[0]))

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook))
        yield


def statistics_of(layer: Any) -> torch.Tensor:
    """A batch norm's stored mean and variance, as (2, C)."""
    return torch.stack([layer.running_mean, layer.running_var])


def set_statistics(layer: _BatchNorm, statistics: torch.Tensor) -> None:
    layer.running_mean, layer.running_var = (row.detach().clone() for row in statistics)


def _moments(inputs: torch.Tensor) -> torch.Tensor:
    """Every other plane of a large map gives them as well as all do."""
    step = 2 if min(inputs.shape[2:]) > 32 else 1
    sample = inputs.movedim(1, -1)[:, ::step].reshape(-1, inputs.shape[1])
    sample = sample.to(torch.promote_types(sample.dtype, torch.float32))
    mean = sample.mean(dim=0)
    return torch.stack([mean, (sample - mean).square().mean(dim=0)])
