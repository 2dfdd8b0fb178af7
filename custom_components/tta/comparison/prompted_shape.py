"""PASS: prompts for the input's style and the bottleneck's shape."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import interpolate, normalize
from torch.nn.utils import parameters_to_vector

from custom_components.arguments import Count, Natural, Weight, checked
from custom_components.regions import SEQUENCES
from custom_components.tta.adapter import Prediction
from custom_components.tta.comparison.base import Memory, NormAdapter, descend
from custom_components.tta.losses import logit_entropy
from custom_components.tta.norms import before_each, statistics_of


class Prompts(nn.Module):
    """A residual decorator of the image, and a bank that the bottleneck's channels query. Both start at zero."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        back = nn.Conv3d(64, len(SEQUENCES), 1)
        for parameter in back.parameters():
            nn.init.zeros_(parameter)
        # On one case this is instance norm, and its gradient is several times as fast.
        norm = nn.BatchNorm3d(64, affine=False, track_running_stats=False)
        self.decorator = nn.Sequential(nn.Conv3d(len(SEQUENCES), 64, 1), norm, nn.ReLU(inplace=True), back)
        self.bank = nn.Parameter(torch.zeros(1, channels, 5, 6, 5))
        self.query, self.key, self.value = (
            nn.Conv3d(channels, channels, 3, padding=1, groups=channels, bias=False) for _ in range(3)
        )

    def attend(self, features: torch.Tensor) -> torch.Tensor:
        """Each channel adds a softmax-weighted mean of the tenth of the bank's channels that are most like it."""
        bank = interpolate(self.bank, features.shape[2:], mode="trilinear")
        query, key = (normalize(part.flatten(2), dim=2, eps=1e-6) for part in (self.query(features), self.key(bank)))
        cosines = query @ key.mT
        least = cosines.topk(math.ceil(cosines.shape[2] / 10)).values[..., -1:]
        weights = cosines.masked_fill(cosines < least, -math.inf).softmax(dim=2)
        return features + (weights @ self.value(bank).flatten(2)).view(features.shape).to(features)


class PASS(NormAdapter):
    """The prompts and the norm layers learn L = Σ mean|μ − μₛ| + 0.01·mean|σ² − σ²ₛ| over the batch norms.

    Each case starts from a slow copy, which follows step t at the rate 0.1·0.94ᵗ + 0.01. The answer is the adapted or
    the source prediction, whichever has less entropy. The bottleneck is the last of the widest batch norms.
    """

    @checked
    def __init__(
        self, steps: Count = 2, learning_rate: Weight = 5e-3, episodic: bool = False, seed: Natural = 0
    ) -> None:
        super().__init__(episodic, seed)
        self.steps, self.learning_rate = steps, learning_rate

    def reset(self) -> None:
        super().reset()
        self.student.require_statistics()
        bottleneck = max(reversed(self.student.batch_norms), key=lambda layer: layer.num_features)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            self.prompts = Prompts(bottleneck.num_features).to(statistics_of(bottleneck))
        bottleneck.register_forward_hook(lambda layer, inputs, features: self.prompts.attend(features))
        self.trained = [*self.student.unfreeze(), *self.prompts.parameters()]
        self.optimizer = torch.optim.Adam(self.trained, self.learning_rate)
        self.memory = Memory(slow=parameters_to_vector(self.trained).detach(), steps=0)

    def alignment(self, image: torch.Tensor) -> torch.Tensor:
        """The loss."""
        gaps = []

        def compare(index: int, case: torch.Tensor) -> None:
            means, variances = (case - statistics_of(self.origin.batch_norms[index])).abs().mean(dim=1)
            gaps.append(means + 0.01 * variances)

        with before_each(self.student.batch_norms, compare):
            self._forward(image)
        return torch.stack(gaps).sum()

    def _forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.student(image + self.prompts.decorator(image))

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"optimizer": self.optimizer, "memory": self.memory}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        slow, sizes = self.memory["slow"].to(image), [parameter.numel() for parameter in self.trained]
        for parameter, values in zip(self.trained, slow.split(sizes), strict=True):
            parameter.copy_(values.view(parameter.shape))
        for step in range(self.memory["steps"], self.memory["steps"] + self.steps):
            with torch.enable_grad():
                descend(self.optimizer, self.alignment(image))
            slow = slow.lerp(parameters_to_vector(self.trained), 0.1 * 0.94**step + 0.01)
        self.memory.update(slow=slow, steps=step + 1)
        source = self.origin(image)  # The estimates in ``unadapted`` would change its entropy.
        return Prediction(min(self._forward(image), source, key=lambda z: logit_entropy(z).mean().item()), source)
