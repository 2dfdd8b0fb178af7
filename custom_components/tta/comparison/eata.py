"""EATA: entropy minimisation on reliable, non-redundant samples, held near the source."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils import parameters_to_vector

from custom_components.arguments import Fraction, Weight, checked
from custom_components.errors import InputError
from custom_components.tta.adapter import Summaries
from custom_components.tta.comparison.base import MOMENTUM_SGD, Memory
from custom_components.tta.comparison.tent import Tent
from custom_components.tta.losses import logit_entropy
from custom_components.tta.norms import NormLayers

ENTROPY_LIMIT = 0.4 * math.log(2)


class EATA(Tent):
    """Tent with L = mean[exp(E₀ − H)·H] + β·ΣF·(θ − θ₀)², by SGD.

    A sample is one region of one voxel, with the vector (p, 1 − p). It is kept if its entropy H is below E₀, and its
    cosine with the moving average of the kept vectors is below ``similarity``.

    Args:
        similarity: with two classes, any value under 1/√2 comes to block every sample for good.
        fisher_weight: β.
        summaries: has F, the source's mean ``fisher_information``, as ``fisher``.
    """

    create_optimizer = MOMENTUM_SGD

    @checked
    def __init__(
        self,
        learning_rate: Weight = 2.5e-4,
        similarity: Fraction = 0.75,
        fisher_weight: Weight = 2000.0,
        summaries: Summaries | None = None,
        **tent: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **tent)
        self.similarity, self.fisher_weight = similarity, fisher_weight
        self.fisher = (summaries or {}).get("fisher")

    def reset(self) -> None:
        super().reset()
        self.memory = Memory(mean=None)
        if self.fisher is None and self.fisher_weight:
            raise InputError(
                "eata needs the source's Fisher information, which this model lacks; add it with "
                "`python -m custom_components summarise`, or set inferer#fisher_weight to 0"
            )

    def loss(self, logits: torch.Tensor) -> torch.Tensor | None:
        entropy, probs = logit_entropy(logits), logits.detach().sigmoid()
        kept = entropy.detach() < ENTROPY_LIMIT
        if (mean := self.memory["mean"]) is not None:
            lengths = torch.hypot(probs, 1 - probs) * math.hypot(mean, 1 - mean)
            kept &= probs * mean + (1 - probs) * (1 - mean) < self.similarity * lengths
        if not kept.any():
            return None
        now, entropy = probs[kept].mean().item(), entropy[kept]
        self.memory["mean"] = now if mean is None else 0.9 * mean + 0.1 * now
        loss = ((ENTROPY_LIMIT - entropy.detach()).exp() * entropy).mean()
        if self.fisher is None:
            return loss
        own, source = (parameters_to_vector(part.norms.parameters()) for part in (self.student, self.origin))
        return loss + self.fisher_weight * (self.fisher.to(own) * (own - source).square()).sum()

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"memory": self.memory}


@torch.enable_grad()
def fisher_information(network: nn.Module, image: torch.Tensor) -> torch.Tensor:
    """For each norm scale and shift, the squared gradient of one case's cross-entropy against its own mask."""
    copy = NormLayers(network).copy()
    parameters, logits = copy.unfreeze(), copy(image)
    loss = binary_cross_entropy_with_logits(logits, (logits > 0).to(logits))
    return parameters_to_vector(torch.autograd.grad(loss, parameters, materialize_grads=True)).square()
