"""What the methods that adapt a 2-D network on a site's slices share."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from custom_components import distributed, runtime
from custom_components.arguments import Count, Weight, checked
from custom_components.metrics import Verdict
from custom_components.training.fine_tuning import FineTuner
from custom_components.training.hold_out import HoldOut, annotated_dice, choose_held_out
from custom_components.training.losses import ClassLoss
from custom_components.training.slice_views import random_affine
from custom_components.training.slices import SiteSlices


class SliceLearner(FineTuner):
    """Draws batches of ``slices`` for a subclass's loss, and trains ``network``, the student, on that.

    Random draws follow torch's global seed.

    Args:
        max_iterations: the schedule is fixed; there is no label to stop early on.
        pixel_mm: the side of the slices' pixels.
        unsupervised_weight: scales the loss on unlabelled slices.
        labelled_batch: annotated slices in a step.
        unlabelled_batch: other slices in a step.
        amp: compute in bfloat16 where that is faster.
        hold_out: keep some annotated cases out of the first part of the run, for ``result`` to judge by.
    """

    #: The method's name in reports.
    title: ClassVar[str]
    needs_annotations: ClassVar[bool] = True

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
        labelled_batch: Count = 4,
        unlabelled_batch: Count = 12,
        amp: bool = True,
        handlers: Sequence[Any] = (),
        hold_out: bool = False,
    ) -> None:
        self.slices, self.student = slices, distributed.replica(runtime.channels_last(network))
        self.unsupervised_weight = unsupervised_weight if slices.unlabelled else 0.0
        self.labelled_batch, self.unlabelled_batch, self.pixel_mm = labelled_batch, unlabelled_batch, pixel_mm
        self.dtype, self.supervised_loss = None if amp else torch.float32, ClassLoss()
        self.held_out, judging = list[str](), None
        if hold_out and self.needs_annotations:
            cases = list(dict.fromkeys(slices.cases))
            self.held_out, self.start = choose_held_out(cases, slices.seed), copy.deepcopy(self.student.state_dict())
            judging = HoldOut(self.student, self._score, len(cases), max_iterations)
        super().__init__(device, network, optimizer, max_iterations, handlers=handlers, hold_out=judging)

    def result(self) -> tuple[dict[str, torch.Tensor], Verdict | None]:
        """The weights for the final masks: the student's, or those it started with if the verdict prefers them."""
        verdict = self.hold_out.verdict(self.student) if self.hold_out else None
        weights = self.start if verdict and not verdict.use_after else self.student.state_dict()
        return weights, verdict

    @torch.no_grad()
    def _score(self, _: nn.Module) -> list[float]:
        fast, device, scores = runtime.for_inference(self.student), next(self.student.parameters()).device, []
        for case in self.held_out:
            rows = np.flatnonzero(np.array(self.slices.cases) == case)
            logits = torch.cat([runtime.forward(fast, part.to(device)) for part in self.slices.images[rows].split(8)])
            scores.append(annotated_dice(logits.movedim(1, 0).flatten(1), self.slices.levels[rows].flatten()))
        return scores

    def _labelled(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Annotated slices and their levels, mirrored, turned and scaled at random."""
        rows = rng.permutation(len(self.slices.images))
        if self.hold_out and self.state.iteration <= self.hold_out.until:
            rows = rows[[self.slices.cases[row] not in self.held_out for row in rows]]
        rows = np.resize(rows, self.labelled_batch)
        images, levels = (self._send(part[rows]) for part in (self.slices.images, self.slices.levels))
        return random_affine(images, levels, rng)

    def _unlabelled(self, rng: np.random.Generator) -> torch.Tensor:
        """Slices without annotation, as they are."""
        rows = rng.integers(len(self.slices.unlabelled), size=self.unlabelled_batch)
        return self._send(torch.stack([self.slices.unlabelled[row] for row in rows])).float()

    def _send(self, batch: torch.Tensor) -> torch.Tensor:
        return runtime.send(batch, self.state.device)
