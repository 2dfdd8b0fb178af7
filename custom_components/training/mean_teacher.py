"""Semi-supervised adaptation by Mean Teacher."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import Trainer
from torch import nn
from torch.nn.functional import cross_entropy

from custom_components import distributed
from custom_components.arguments import Count, Fraction, Natural, Weight, checked
from custom_components.runtime import channels_last, has_bfloat16
from custom_components.training.losses import ClassLoss
from custom_components.training.slice_views import cutmix, cutmix_boxes, moved, strong_view, weak_view
from custom_components.training.slices import SiteSlices


def ramp(iteration: int, start: int) -> float:
    """0 up to ``start``, then rising linearly from 0.5 to 1 at twice ``start``."""
    return 0.0 if iteration <= start else min(1.0, iteration / max(2 * start, 1))


def confident_cross_entropy(logits: torch.Tensor, teacher: torch.Tensor, threshold: float) -> torch.Tensor:
    """Cross-entropy against the teacher's classes, averaged over the pixels where its probability is at least that."""
    confidence, classes = teacher.max(dim=1)
    kept = confidence >= threshold
    return (cross_entropy(logits, classes, reduction="none") * kept).sum() / kept.sum().clamp(min=1)


class MeanTeacher(Trainer):
    """Trains ``network``, the student, with loss = 2·(cross-entropy + Dice) + λ·L_u.

    L_u has the student, on strong views of unlabelled slices under CutMix, predict what a teacher is sure of on weak
    views. The teacher starts as the student when λ leaves zero, and then is its moving average. An epoch is just the
    few iterations between checkpoints. Random draws follow torch's global seed.

    Args:
        max_iterations: the schedule is fixed; there is no label to stop early on.
        pixel_mm: the side of the slices' pixels.
        unsupervised_weight: λ after its ramp. 0 is plain fine-tuning.
        ramp_start: the last iteration with λ = 0; a third of the run if that is earlier.
        labelled_batch: annotated slices in a step.
        unlabelled_batch: other slices in a step.
        confidence: the least teacher probability that counts.
        ema_decay: the share of itself that the teacher keeps in a step.
        amp: compute in bfloat16 on a GPU that has it.
    """

    @checked
    def __init__(
        self,
        device: torch.device,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        slices: SiteSlices,
        max_iterations: Count,
        pixel_mm: Weight,
        unsupervised_weight: Weight = 1.0,
        ramp_start: Natural = 200,
        labelled_batch: Count = 4,
        unlabelled_batch: Count = 12,
        confidence: Fraction = 0.95,
        ema_decay: Fraction = 0.996,
        amp: bool = True,
        handlers: Sequence[Any] = (),
    ) -> None:
        self.network, self.optimizer, self.slices = channels_last(network), optimizer, slices
        self.student = distributed.replica(network)
        self.teacher = copy.deepcopy(self.student).eval().requires_grad_(False)
        self.unsupervised_weight = unsupervised_weight if slices.unlabelled else 0.0
        self.ramp_start, self.confidence, self.ema_decay = min(ramp_start, max_iterations // 3), confidence, ema_decay
        self.labelled_batch, self.unlabelled_batch, self.pixel_mm = labelled_batch, unlabelled_batch, pixel_mm
        self.bfloat16, self.supervised_loss = amp and device.type == "cuda" and has_bfloat16(device), ClassLoss()
        length = max(length for length in range(1, 26) if max_iterations % length == 0)
        super().__init__(
            device, max_iterations // length, itertools.repeat({}), length, handlers=handlers, decollate=False
        )

    def state_dict(self) -> Any:
        return super().state_dict() | {"teacher": self.teacher.state_dict()}

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict(state_dict)
        self.teacher.load_state_dict(state_dict["teacher"])

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, torch.Tensor]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        weight = self.unsupervised_weight * ramp(self.state.iteration, self.ramp_start)
        if self.state.iteration == self.ramp_start + 1:
            self.teacher.load_state_dict(self.student.state_dict())
        images, levels = self._labelled(rng)
        if weight:
            mixed, targets = self._unlabelled(rng)
            images = torch.cat([images, mixed])

        logits = self._forward(self.network.train(), images)
        loss = 2 * self.supervised_loss(logits[: len(levels)], levels)
        if weight:
            loss = loss + weight * confident_cross_entropy(logits[len(levels) :], targets, self.confidence)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if weight:
            self._update_teacher()
        return {"loss": loss.detach()}

    def _labelled(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        rows = np.resize(rng.permutation(len(self.slices.images)), self.labelled_batch)
        images, levels = (part[rows].to(self.state.device) for part in (self.slices.images, self.slices.levels))
        images, levels = moved(images, levels, rng)
        return weak_view(images, rng), levels

    def _unlabelled(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """The student's inputs and the teacher's probabilities, mixed with the same boxes."""
        rows = rng.integers(len(self.slices.unlabelled), size=self.unlabelled_batch)
        images = torch.stack([self.slices.unlabelled[row] for row in rows]).to(self.state.device, torch.float32)
        with torch.no_grad():
            targets = self._forward(self.teacher, weak_view(images, rng)).softmax(dim=1)
        boxes = cutmix_boxes(len(images), images.shape[2:], rng).to(images.device)
        return cutmix(strong_view(images, self.pixel_mm, rng), boxes), cutmix(targets, boxes)

    def _forward(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bfloat16):
            return network(channels_last(images)).float()

    @torch.no_grad()
    def _update_teacher(self) -> None:
        torch._foreach_lerp_(list(self.teacher.parameters()), list(self.network.parameters()), 1 - self.ema_decay)
        for own, students in zip(self.teacher.buffers(), self.network.buffers(), strict=True):
            own.copy_(students)
