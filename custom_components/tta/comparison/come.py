"""COME: minimising the entropy of an opinion, which keeps a mass for not knowing."""

import math

import torch

from custom_components.tta.comparison.base import MOMENTUM_SGD
from custom_components.tta.comparison.tent import Tent


class COME(Tent):
    """Tent with L = mean[−Σ bₖ·ln bₖ − u·ln u], by SGD.

    A region has the two logits ±z̃/2, so the beliefs are b = exp(±z̃/2)/S and the uncertainty is u = 2/S, where S
    makes them sum to one. z̃ equals z, but no gradient changes the length of a voxel's three logits.
    """

    create_optimizer = MOMENTUM_SGD

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        length = logits.square().sum(dim=1, keepdim=True).clamp(min=1e-12).sqrt()
        half = logits * (length.detach() / length / 2)
        masses = torch.stack([half, -half, torch.full_like(half, math.log(2))]).softmax(dim=0) + 1e-7
        return -(masses * masses.log()).sum(dim=0).mean()
