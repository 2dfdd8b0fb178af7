"""What the comparison methods share."""

import functools
from typing import Any

import torch

from custom_components.tta.adapter import Adapter
from custom_components.tta.norms import NormLayers

MOMENTUM_SGD = staticmethod(functools.partial(torch.optim.SGD, momentum=0.9))


class NormAdapter(Adapter):
    """Keeps the source as ``origin``, and a ``student`` that has its own norm layers."""

    def reset(self) -> None:
        super().reset()
        self.origin = NormLayers(self.source)
        self.student = self.origin.copy()

    def adapted_weights(self) -> dict[str, torch.Tensor]:
        return self.student.network.state_dict()

    def _parts(self) -> dict[str, Any]:
        return {"source": self.origin.norms, "student": self.student.norms}


class Memory(dict[str, Any]):
    """Tensors and plain containers that a stream carries."""

    def state_dict(self) -> dict[str, Any]:
        return dict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.update(state)


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
