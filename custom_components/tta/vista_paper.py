"""VISTA as published: variance-gated, inter-sequence test-time adaptation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from custom_components.arguments import Count, Fraction, Natural, Weight, checked
from custom_components.errors import InputError
from custom_components.regions import nest
from custom_components.tta.adapter import Adapter, Prediction
from custom_components.tta.lfccs import AmplitudeSwap
from custom_components.tta.losses import confidence_gate, pseudo_label_loss, view_variance
from custom_components.tta.norms import NormLayers
from custom_components.tta.ugps import PAPER_VOXEL_MM, dilation_size, swap_patches, uncertain_region

_LOSSES = ("pseudo_label", "consistency")


class VistaPaper(Adapter):
    """A student's norm layers learn from a slowly following teacher, which gives the answer.

    In each step the teacher predicts the clean image (the anchor) and two views in which a pair of sequences is
    partly exchanged. The student learns the anchor's confident voxels where the views agree, and learns to predict the
    anchor from the views. The student's batch statistics move towards the case's, and the teacher copies them.

    Args:
        steps: updates for each case.
        learning_rate: Adam's.
        lfccs: use the view with exchanged low-frequency amplitudes.
        ugps: use the view with exchanged uncertain patches.
        pseudo_label_loss: learn from the anchor's confident voxels.
        consistency_loss: learn the anchor from the views.
        variance_gate: drop the pseudo-labels on which the views disagree.
        variance_threshold: the most disagreement that passes that gate.
        confidence: the least probability, either way, of a pseudo-label.
        negative_weight: the weight of a negative pseudo-label; a positive one has 1.
        consistency_weight: λ, the weight of the consistency loss.
        ema_decay: the share of itself that the teacher keeps in a step.
        momentum: the share of the case's statistics that batch norm takes on in a step; None leaves them alone.
        betas: Adam's.
        frequency_ratio: the share of each axis's frequencies that LFCCS exchanges.
        entropy_quantile: UGPS exchanges around the voxels above this quantile of the entropy.
        voxel_mm: the mean side of the network's voxels, which sizes UGPS's dilation.
    """

    @checked
    def __init__(
        self,
        steps: Count = 10,
        learning_rate: Weight = 1e-4,
        lfccs: bool = True,
        ugps: bool = True,
        pseudo_label_loss: bool = True,
        consistency_loss: bool = True,
        variance_gate: bool = True,
        variance_threshold: Weight = 0.05,
        confidence: Fraction = 0.95,
        negative_weight: Weight = 0.1,
        consistency_weight: Weight = 1.0,
        ema_decay: Fraction = 0.99,
        momentum: Fraction | None = 0.1,
        betas: Sequence[float] = (0.9, 0.9999),
        frequency_ratio: Fraction = 0.1,
        entropy_quantile: Fraction = 0.95,
        voxel_mm: Weight = PAPER_VOXEL_MM,
        episodic: bool = False,
        seed: Natural = 0,
    ) -> None:
        super().__init__(episodic, seed)
        if len(betas) != 2 or not all(isinstance(beta, int | float) and 0 <= beta < 1 for beta in betas):
            raise InputError(f"betas is {betas!r}; give two numbers from 0 to under 1, such as [0.9, 0.9999]")
        self.steps, self.learning_rate, self.betas = steps, learning_rate, (float(betas[0]), float(betas[1]))
        self.lfccs, self.frequency_ratio = lfccs, frequency_ratio
        self.ugps, self.entropy_quantile, self.dilation = ugps, entropy_quantile, dilation_size(voxel_mm)
        self.pseudo_label_loss, self.confidence, self.negative_weight = pseudo_label_loss, confidence, negative_weight
        self.consistency_loss, self.consistency_weight = consistency_loss, consistency_weight
        self.variance_gate, self.variance_threshold = variance_gate, variance_threshold
        self.ema_decay, self.momentum = ema_decay, momentum

    def reset(self) -> None:
        super().reset()
        self.origin = NormLayers(self.source)
        self.student, self.teacher = self.origin.copy(), self.origin.copy()
        self.optimizer = torch.optim.Adam(self.student.unfreeze(), self.learning_rate, self.betas)
        self.losses: list[dict[str, float]] = []

    def adapted_weights(self) -> dict[str, torch.Tensor]:
        return self.teacher.network.state_dict()

    def _parts(self) -> dict[str, Any]:
        networks = {"source": self.origin, "student": self.student, "teacher": self.teacher}
        return {name: network.norms for name, network in networks.items()} | {"optimizer": self.optimizer}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        variance = self._train(image, rng)
        return Prediction(self.teacher(image), self.unadapted(image), variance)

    def _train(self, image: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """Take all the steps on one image, and return the last one's variance across the views."""
        amplitudes = AmplitudeSwap(image, self.frequency_ratio)
        present = torch.stack([volume.any() for volume in image[0]]).cpu().nonzero()[:, 0].tolist()
        if len(present) < 2:
            raise InputError("VISTA exchanges sequences, so it needs at least two that are not blank")
        losses = []
        for step in range(self.steps):
            anchor = nest(self.teacher(image).sigmoid_())
            views = self._views(image, anchor, amplitudes, present, rng)
            gated = self.variance_gate and self.pseudo_label_loss
            if gated or step == self.steps - 1:
                variance = view_variance([anchor, *(nest(self.teacher(view).sigmoid_()) for view in views)])
            kept = confidence_gate(anchor, self.confidence)
            if gated:
                kept &= variance <= self.variance_threshold
            losses.append(self._learn(image, views, anchor, kept))
            self.teacher.follow(self.student, self.ema_decay)
            del anchor, views, kept
        # Reading a loss makes the host wait for a GPU, so all are read at once.
        self.losses = [dict(zip(_LOSSES, row, strict=True)) for row in torch.stack(losses).cpu().tolist()]
        return variance

    def _views(
        self,
        image: torch.Tensor,
        anchor: torch.Tensor,
        amplitudes: AmplitudeSwap,
        present: Sequence[int],
        rng: np.random.Generator,
    ) -> list[torch.Tensor]:
        # Both pairs are always drawn, so that an ablation sees the same ones as the whole method.
        first, second = (tuple(rng.choice(present, 2, replace=False).tolist()) for _ in range(2))
        views = [amplitudes(first)] if self.lfccs else []
        if self.ugps:
            views.append(swap_patches(image, uncertain_region(anchor, self.entropy_quantile, self.dilation), second))
        return views

    def _learn(
        self, image: torch.Tensor, views: Sequence[torch.Tensor], anchor: torch.Tensor, kept: torch.Tensor
    ) -> torch.Tensor:
        """A step of the student, and its ``_LOSSES``. Each is differentiated at once, so one graph is alive."""
        pseudo_label, consistency = image.new_zeros(2)
        self.optimizer.zero_grad()
        with torch.set_grad_enabled(self.pseudo_label_loss), self.student.measuring(self.momentum):
            logits = self.student(image)
        with torch.enable_grad():
            if self.pseudo_label_loss:
                pseudo_label = _backward(pseudo_label_loss(logits, anchor, kept, self.negative_weight))
            del logits
            if self.consistency_loss:
                for view in views:
                    loss = binary_cross_entropy_with_logits(self.student(view), anchor) / len(views)
                    consistency = consistency + _backward(loss, self.consistency_weight)
        self.optimizer.step()
        return torch.stack([pseudo_label, consistency])


def _backward(loss: torch.Tensor, weight: float = 1.0) -> torch.Tensor:
    (weight * loss).backward()
    return loss.detach()
