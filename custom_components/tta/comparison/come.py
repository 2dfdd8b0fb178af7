"""COME: minimising the entropy of an opinion, which keeps a mass for not knowing."""

import math

import torch
from torch import nn

from custom_components.tta.comparison.tent import Tent


class COME(Tent):
    """Tent with L = mean[−Σ bₖ·ln bₖ − u·ln u], by SGD.

    A region has the two logits ±z̃/2, so the beliefs are b = exp(±z̃/2)/S and the uncertainty is u = 2/S, where S
    makes them sum to one. z̃ equals z, but no gradient changes the length of a voxel's three logits.
    """

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        length = logits.square().sum(dim=1, keepdim=True).clamp(min=1e-12).sqrt()
        half = logits * (length.detach() / length / 2)
        masses = torch.stack([half, -half, torch.full_like(half, math.log(2))]).softmax(dim=0) + 1e-7
        return -(masses * masses.log()).sum(dim=0).mean()

    def _optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(parameters, self.learning_rate, momentum=0.9)
