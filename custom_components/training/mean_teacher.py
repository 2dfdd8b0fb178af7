"""Semi-supervised adaptation by Mean Teacher."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from custom_components import distributed, runtime
from custom_components.arguments import Count, Fraction, Natural, Weight, checked
from custom_components.metrics import Verdict
from custom_components.training.fine_tuning import FineTuner
from custom_components.training.hold_out import HoldOut, annotated_dice, choose_held_out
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


class MeanTeacher(FineTuner):
    """Trains ``network``, the student, with loss = 2·(cross-entropy + Dice) + λ·L_u.

    L_u has the student, on strong views of unlabelled slices under CutMix, predict what a teacher is sure of on weak
    views. The teacher starts as the student when λ leaves zero, and then is its moving average. Random draws follow
    torch's global seed.

    Args:
        max_iterations: the schedule is fixed; there is no label to stop early on.
        pixel_mm: the side of the slices' pixels.
        unsupervised_weight: λ after its ramp. 0 is plain fine-tuning.
        ramp_start: the last iteration with λ = 0; a third of the run if that is earlier.
        labelled_batch: annotated slices in a step.
        unlabelled_batch: other slices in a step.
        confidence: the least teacher probability that counts.
        ema_decay: the share of itself that the teacher keeps in a step.
        amp: compute in bfloat16 where that is faster.
        hold_out: keep some annotated cases out of the first part of the run, for ``result`` to judge by.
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
        hold_out: bool = False,
    ) -> None:
        self.slices, self.student = slices, distributed.replica(runtime.channels_last(network))
        self.teacher = copy.deepcopy(self.student).eval().requires_grad_(False)
        self.unsupervised_weight = unsupervised_weight if slices.unlabelled else 0.0
        self.ramp_start, self.confidence, self.ema_decay = min(ramp_start, max_iterations // 3), confidence, ema_decay
        self.labelled_batch, self.unlabelled_batch, self.pixel_mm = labelled_batch, unlabelled_batch, pixel_mm
        self.dtype, self.supervised_loss = None if amp else torch.float32, ClassLoss()
        self.held_out, judging = list[str](), None
        if hold_out:
            cases = list(dict.fromkeys(slices.cases))
            self.held_out, self.start = choose_held_out(cases, slices.seed), copy.deepcopy(self.student.state_dict())
            judging = HoldOut(self.student, self._score, len(cases), max_iterations)
        super().__init__(device, network, optimizer, max_iterations, handlers=handlers, hold_out=judging)

    def result(self) -> tuple[dict[str, torch.Tensor], Verdict | None]:
        """The weights for the final masks: the student's, unless there is a verdict and it is for those before."""
        verdict = self.hold_out.verdict(self.student) if self.hold_out else None
        return self.start if verdict and not verdict.use_after else self.student.state_dict(), verdict

    @torch.no_grad()
    def _score(self, _: nn.Module) -> list[float]:
        fast, device, scores = runtime.for_inference(self.student), next(self.student.parameters()).device, []
        for case in self.held_out:
            rows = np.flatnonzero(np.array(self.slices.cases) == case)
            logits = torch.cat([runtime.forward(fast, part.to(device)) for part in self.slices.images[rows].split(8)])
            scores.append(annotated_dice(logits.movedim(1, 0).flatten(1), self.slices.levels[rows].flatten()))
        return scores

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
        if weight:
            mixed, targets = self._unlabelled(rng)
            images = torch.cat([images, mixed])

        logits = runtime.forward(self.network.train(), images, self.dtype)
        loss = 2 * self.supervised_loss(logits[: len(levels)], levels)
        if weight:
            loss = loss + weight * confident_cross_entropy(logits[len(levels) :], targets, self.confidence)
        return loss

    def _labelled(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        rows = rng.permutation(len(self.slices.images))
        if self.hold_out and self.state.iteration <= self.hold_out.until:
            rows = rows[[self.slices.cases[row] not in self.held_out for row in rows]]
        rows = np.resize(rows, self.labelled_batch)
        images, levels = (part[rows].to(self.state.device) for part in (self.slices.images, self.slices.levels))
        images, levels = moved(images, levels, rng)
        return weak_view(images, rng), levels

    def _unlabelled(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """The student's inputs and the teacher's probabilities, mixed with the same boxes."""
        rows = rng.integers(len(self.slices.unlabelled), size=self.unlabelled_batch)
        images = torch.stack([self.slices.unlabelled[row] for row in rows]).to(self.state.device, torch.float32)
        with torch.no_grad():
            targets = runtime.forward(self.teacher, weak_view(images, rng), self.dtype).softmax(dim=1)
        boxes = cutmix_boxes(len(images), images.shape[2:], rng).to(images.device)
        return cutmix(strong_view(images, self.pixel_mm, rng), boxes), cutmix(targets, boxes)

    @torch.no_grad()
    def _after_step(self) -> None:
        if not self._weight():
            return
        torch._foreach_lerp_(list(self.teacher.parameters()), list(self.network.parameters()), 1 - self.ema_decay)
        for own, students in zip(self.teacher.buffers(), self.network.buffers(), strict=True):
            own.copy_(students)
