"""Semi-supervised adaptation by Mean Teacher."""

import copy
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import get_ema_multi_avg_fn

from custom_components import runtime
from custom_components.arguments import Fraction, Natural, checked
from custom_components.training.slice_learner import SliceLearner
from custom_components.training.slice_views import cutmix, cutmix_boxes, strong_view, weak_view


def ramp(iteration: int, start: int) -> float:
    """0 up to ``start``, then rising linearly from 0.5 to 1 at twice ``start``."""
    return 0.0 if iteration <= start else min(1.0, iteration / max(2 * start, 1))


def confident_cross_entropy(logits: torch.Tensor, teacher: torch.Tensor, threshold: float) -> torch.Tensor:
    """Cross-entropy against the teacher's classes, averaged over the pixels where its probability is at least that."""
    confidence, classes = teacher.max(dim=1)
    kept = confidence >= threshold
    return (cross_entropy(logits, classes, reduction="none") * kept).sum() / kept.sum().clamp(min=1)


class MeanTeacher(SliceLearner):
    """Trains ``network``, the student, with loss = 2·(cross-entropy + Dice) + λ·L_u.

    L_u has the student, on strong views of unlabelled slices under CutMix, predict what a teacher is sure of on weak
    views. The teacher starts as the student when λ leaves zero, and then is its moving average.

    Args:
        ramp_start: the last iteration with λ = 0; a third of the run if that is earlier.
        confidence: the least teacher probability that counts.
        ema_decay: the share of itself that the teacher keeps in a step.
        settings: those of ``SliceLearner``. ``unsupervised_weight`` is λ after its ramp; 0 is plain fine-tuning.
    """

    title = "Mean Teacher"

    @checked
    def __init__(
        self,
        *args: Any,
        ramp_start: Natural = 200,
        confidence: Fraction = 0.95,
        ema_decay: Fraction = 0.996,
        **settings: Any,
    ) -> None:
        super().__init__(*args, **settings)
        self.teacher = copy.deepcopy(self.student).eval().requires_grad_(False)
        self.ramp_start, self.confidence, self.ema_decay = min(ramp_start, self.steps // 3), confidence, ema_decay

    def state_dict(self) -> Any:
        return super().state_dict() | {"teacher": self.teacher.state_dict()}

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict(state_dict)
        self.teacher.load_state_dict(state_dict["teacher"])

    def _weight(self) -> float:
        return self.unsupervised_weight * ramp(self.state.iteration, self.ramp_start)

    def _loss(self, rng: np.random.Generator) -> torch.Tensor:
        weight = self._weight()
        if self.state.iteration == self.ramp_start + 1:
            self.teacher.load_state_dict(self.student.state_dict())
        images, levels = self._labelled(rng)
        images = weak_view(images, rng)
        if weight:
            mixed, targets = self._mixed(self._unlabelled(rng), rng)
            images = torch.cat([images, mixed])

        logits = runtime.forward(self.network.train(), images, self.dtype)
        loss = 2 * self.supervised_loss(logits[: len(levels)], levels)
        if weight:
            loss = loss + weight * confident_cross_entropy(logits[len(levels) :], targets, self.confidence)
        return loss

    def _mixed(self, images: torch.Tensor, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """The student's inputs and the teacher's probabilities, mixed with the same boxes."""
        with torch.no_grad():
            targets = runtime.forward(self.teacher, weak_view(images, rng), self.dtype).softmax(dim=1)
        boxes = runtime.send(cutmix_boxes(len(images), images.shape[2:], rng), images.device)
        return cutmix(strong_view(images, self.pixel_mm, rng), boxes), cutmix(targets, boxes)

    @torch.no_grad()
    def _after_step(self) -> None:
        if not self._weight():
            return
        get_ema_multi_avg_fn(self.ema_decay)(list(self.teacher.parameters()), list(self.student.parameters()), None)
        runtime.copy_buffers(self.student, self.teacher)
