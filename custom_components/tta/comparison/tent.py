"""Tent: test-time entropy minimisation."""

from typing import Any

import numpy as np
import torch

from custom_components.arguments import Count, Natural, Weight, checked
from custom_components.tta.adapter import Prediction
from custom_components.tta.comparison.base import NormAdapter, descend
from custom_components.tta.comparison.case_norm import MOMENTUM
from custom_components.tta.losses import logit_entropy


class Tent(NormAdapter):
    """The norm layers' scales and shifts descend the mean binary entropy, under each case's own statistics.

    The answer is the forward pass before the last update.
    """

    create_optimizer: Any = torch.optim.Adam

    @checked
    def __init__(
        self, steps: Count = 1, learning_rate: Weight = 1e-3, episodic: bool = False, seed: Natural = 0
    ) -> None:
        super().__init__(episodic, seed)
        self.steps, self.learning_rate = steps, learning_rate

    def reset(self) -> None:
        super().reset()
        self.optimizer = self.create_optimizer(self.student.unfreeze(), self.learning_rate)

    def loss(self, logits: torch.Tensor) -> torch.Tensor | None:
        """None skips the update."""
        return logit_entropy(logits).mean()

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"optimizer": self.optimizer}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        for _ in range(self.steps):
            with torch.enable_grad(), self.student.measuring(MOMENTUM):
                logits = self.student(image)
                if (loss := self.loss(logits)) is not None:
                    descend(self.optimizer, loss)
        return Prediction(logits.detach(), self.unadapted(image))
