"""Statistics only."""

import numpy as np
import torch

from custom_components.tta.adapter import Prediction
from custom_components.tta.comparison.base import NormAdapter

#: The stored statistics follow the cases at this rate. Only the adapted bundle uses them.
MOMENTUM = 0.1


class CaseNorm(NormAdapter):
    """Batch norm uses each case's own mean and variance. Nothing trains, and no case affects another."""

    def reset(self) -> None:
        super().reset()
        self.student.require_statistics()

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        with self.student.measuring(MOMENTUM):
            return Prediction(self.student(image), self.unadapted(image))
