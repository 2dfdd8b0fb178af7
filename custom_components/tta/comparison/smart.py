"""An approximation of SmaRT, whose release is incomplete."""

import copy
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.nn.functional import avg_pool3d, binary_cross_entropy_with_logits
from torch.optim.swa_utils import get_ema_multi_avg_fn

from custom_components.arguments import Fraction, Natural, Weight, checked
from custom_components.imaging.resampling import z_score
from custom_components.imaging.shifts import SiteShift
from custom_components.metrics import dice
from custom_components.regions import nest
from custom_components.runtime import forward
from custom_components.tta.adapter import Adapter, Prediction

_POLICIES: Any = ({"contrast": 0.3}, {"contrast": -0.3}, {"bias_field": 0.15}, {"noise": 0.2}, {"thick_slices": 5})
_POSITIVE_WEIGHTS = (1.5, 2.0, 1.5)


class SmaRT(Adapter):
    """A fully trainable student learns its moving average's mask on five changed views; that average answers.

    L = Σ aₖ·(3·BCE + 2·Dice + 0.1·integrity + connectivity), where the views' softmax weights a are learnt too.
    """

    @checked
    def __init__(
        self, learning_rate: Weight = 1e-4, ema_decay: Fraction = 0.95, episodic: bool = False, seed: Natural = 0
    ) -> None:
        super().__init__(episodic, seed)
        self.learning_rate, self.ema_decay = learning_rate, ema_decay

    def reset(self) -> None:
        super().reset()
        self.student, self.teacher = copy.deepcopy(self.source).requires_grad_(True), copy.deepcopy(self.source)
        self.policy = nn.ParameterList([next(self.source.parameters()).new_zeros(len(_POLICIES))])
        self.optimizer = torch.optim.AdamW([*self.student.parameters(), *self.policy], self.learning_rate)

    def adapted_weights(self) -> dict[str, torch.Tensor]:
        return self.teacher.state_dict()

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("source", "student", "teacher", "policy", "optimizer")}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        mask = nest(forward(self.teacher, image).sigmoid_()).round_()
        self.optimizer.zero_grad()
        for index, policy in enumerate(_POLICIES):
            view = z_score(SiteShift(policy)(image[0], (2, 2, 2), int(rng.integers(2**32))))
            with torch.enable_grad():
                (self.policy[0].softmax(dim=0)[index] * view_loss(forward(self.student, view[None]), mask)).backward()
        self.optimizer.step()
        get_ema_multi_avg_fn(self.ema_decay)(list(self.teacher.parameters()), list(self.student.parameters()), None)
        return Prediction(forward(self.teacher, image), self.unadapted(image))


def view_loss(logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    weights, probs = logits.new_tensor(_POSITIVE_WEIGHTS).view(-1, 1, 1, 1), logits.sigmoid()
    overlap = 2 * (1 - dice(probs, mask).mean())
    structure = 0.1 * integrity(probs[0, 2]) + connectivity(probs[0, 2])
    return 3 * binary_cross_entropy_with_logits(logits, mask, pos_weight=weights) + overlap + structure


def integrity(tumour: torch.Tensor) -> torch.Tensor:
    """The mean, over boxes of 3³ voxels, of the sum of the background's lead over the tumour's probability."""
    return 27 * avg_pool3d((1 - 2 * tumour).relu()[None], 3, stride=1).mean()


def connectivity(tumour: torch.Tensor) -> torch.Tensor:
    """(1 − the best component's share of the voxels)·Σ the others' r = confidence·size^(0.01 + 0.06·largest share)."""
    found = tumour.detach() > 0.5
    labels, count = ndimage.label(found.cpu().numpy())
    if count < 2:
        return tumour.new_zeros(())
    members = torch.from_numpy(labels).to(tumour.device)[found].long() - 1
    sizes = members.bincount().to(tumour)
    shares, confidence = sizes / sizes.sum(), torch.zeros_like(sizes).index_add(0, members, tumour[found]) / sizes
    scores = confidence * sizes ** (0.01 + 0.06 * shares.max())
    return (1 - shares[scores.argmax()]) * (scores.sum() - scores.max())
