"""TestFit: a frozen and a learning network, blended by entropy."""

import copy
from typing import Any

import numpy as np
import torch
from torch.nn.functional import avg_pool3d, binary_cross_entropy_with_logits, interpolate

from custom_components.arguments import Natural, Weight, checked
from custom_components.runtime import forward
from custom_components.tta.adapter import Adapter, Prediction
from custom_components.tta.comparison.base import descend
from custom_components.tta.losses import logit_entropy


class TestFit(Adapter):
    """A fully trainable student sees the image blurred (z₁), and the source sees it as it is (z₂).

    Of the blends α·z₁ + (1 − α)·z₂, that with the least entropy is the answer. That with the most gives q, and the
    student learns 1[q > 0.95] with the weights |2q − 1|·(1 − |2σ(z₁) − 1|).

    A blend of two masks is less sure than either where they disagree, so the least entropy is mostly at α = 0 or 1.
    The answer is thus exactly the source's for as long as that is the surer of the two.
    """

    __test__ = False  # despite its name

    @checked
    def __init__(self, learning_rate: Weight = 1e-5, episodic: bool = False, seed: Natural = 0) -> None:
        super().__init__(episodic, seed)
        self.learning_rate = learning_rate

    def reset(self) -> None:
        super().reset()
        self.student = copy.deepcopy(self.source).requires_grad_(True)
        self.optimizer = torch.optim.SGD(self.student.parameters(), self.learning_rate)

    def adapted_weights(self) -> dict[str, torch.Tensor]:
        return self.student.state_dict()

    def _parts(self) -> dict[str, Any]:
        return {"source": self.source, "student": self.student}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        blurred = interpolate(avg_pool3d(image, 2, stride=1), image.shape[2:], mode="trilinear")
        source = forward(self.source, image)  # The estimates in ``unadapted`` would change its entropy.
        with torch.enable_grad():
            logits = forward(self.student, blurred)
        surest, least_sure = extreme_blends(logits.detach(), source)
        probs = least_sure.sigmoid()
        weights = (2 * probs - 1).abs() * (1 - (2 * logits.sigmoid() - 1).abs())
        with torch.enable_grad():
            descend(self.optimizer, binary_cross_entropy_with_logits(logits, (probs > 0.95).to(logits), weights))
        return Prediction(surest, source)


def extreme_blends(first: torch.Tensor, second: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The blends with the lowest and the highest mean entropy, for α = 0, 0.01, …, 1."""
    entropies = torch.stack([logit_entropy(second.lerp(first, step / 100)).mean() for step in range(101)])
    return second.lerp(first, int(entropies.argmin()) / 100), second.lerp(first, int(entropies.argmax()) / 100)
