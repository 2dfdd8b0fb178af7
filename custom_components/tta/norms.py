"""A network seen through its normalisation layers, which are all that adaptation changes."""

import contextlib
import copy
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm)


class NormLayers:
    """Calls ``network``, and lists its ``norms`` and, among them, the ``batch_norms`` that keep statistics."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.norms = nn.ModuleList(layer for layer in network.modules() if isinstance(layer, _NORMS))
        self.batch_norms = [norm for norm in self.norms if isinstance(norm, _BatchNorm) and norm.track_running_stats]

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image)

    def copy(self) -> "NormLayers":
        """A copy that owns its norm layers and shares every other weight."""
        others = [layer for layer in self.network.modules() if not isinstance(layer, _NORMS)]
        shared = {id(weight): weight for layer in others for weight in layer.parameters(recurse=False)}
        return NormLayers(copy.deepcopy(self.network, shared))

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
    def follow(self, other: "NormLayers", decay: float, statistics: bool = True) -> None:
        """Parameters ← decay·own + (1 − decay)·the other's, and the ``statistics`` are copied."""
        for own, theirs in zip(self.norms.parameters(), other.norms.parameters(), strict=True):
            own.lerp_(theirs, 1 - decay)
        for statistic, measured in zip(self.norms.buffers(), other.norms.buffers(), strict=True) if statistics else ():
            statistic.copy_(measured)
