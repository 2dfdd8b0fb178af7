"""A network whose normalisation layers alone can change."""

import contextlib
import copy
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from custom_components.errors import InputError

_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm)


class NormCopy:
    """A copy of a frozen network that owns its norm layers and shares every other weight.

    Raises:
        InputError: if no norm layer has a scale, a shift or statistics.
    """

    def __init__(self, source: nn.Module) -> None:
        shared = {
            id(parameter): parameter
            for layer in source.modules()
            if not isinstance(layer, _NORMS)
            for parameter in layer.parameters(recurse=False)
        }
        self.network = copy.deepcopy(source, shared)
        self.norms = nn.ModuleList(layer for layer in self.network.modules() if isinstance(layer, _NORMS))
        self.batch_norms = [
            layer for layer in self.norms if isinstance(layer, _BatchNorm) and layer.track_running_stats
        ]
        if not self.norms.state_dict():
            raise InputError(
                f"{type(source).__name__} has nothing to adapt: no norm layer with a scale, a shift or statistics"
            )

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image)

    @contextlib.contextmanager
    def measuring(self, momentum: float) -> Iterator[None]:
        """Within this, batch norm uses each input's own statistics, and moves its running ones towards them."""
        for layer in self.batch_norms:
            layer.momentum = momentum
            layer.train()
        try:
            yield
        finally:
            self.norms.eval()

    @torch.no_grad()
    def follow(self, student: "NormCopy", decay: float) -> None:
        """The teacher's update: parameters ← decay·own + (1 − decay)·student's, and statistics copied."""
        for own, theirs in zip(self.norms.parameters(), student.norms.parameters(), strict=True):
            own.lerp_(theirs, 1 - decay)
        for statistic, measured in zip(self.norms.buffers(), student.norms.buffers(), strict=True):
            statistic.copy_(measured)
