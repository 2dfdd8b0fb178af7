"""The default method: VISTA's structure, made safe and cheap."""

import copy
import math
from typing import Annotated, Any

import numpy as np
import torch

from custom_components.arguments import Count, Fraction, Range, Weight, checked
from custom_components.metrics import reliability
from custom_components.runtime import channels_last
from custom_components.tta.adapter import Prediction
from custom_components.tta.correction import correct
from custom_components.tta.site import SiteMemory
from custom_components.tta.ugps import PAPER_VOXEL_MM
from custom_components.tta.vista_paper import VistaPaper

_BOX_MM = 96
_DRIFT_CASES = 3
_MIRRORS = ((2,), (3, 4), (2, 3, 4))


class Vista(VistaPaper):
    """For each case:

    1. The source model predicts it. If that finds no tumour, it is the answer, and nothing is learnt.
    2. Unusual noise and bias fields are corrected in each sequence.
    3. If the case is unlike the ones before, the site has changed, and the stream starts afresh.
    4. The teacher predicts it, with batch statistics between the source's and the site's.
    5. One step of the published method runs on a box around the tumour, and the student is drawn back to the source.
    6. The answer is the mean of that prediction and the teacher's on mirror images.

    If the teacher is less sure than the source, or anything is not finite, the case keeps the source's prediction and
    the stream is as it was. Several such cases in a row mean drift, and the stream starts afresh.

    Args:
        input_correction: do step 2.
        self_training: do step 5.
        statistics_weight: the most that the site's batch statistics count against the source's.
        mirrors: how many mirror images join the answer, from 0 to 3.
        guard_margin: by how much the teacher's reliability may fall short of the source's.
        recall: the share of the way back to the source that the student goes after each case.
        published: the other settings of ``VistaPaper``.
    """

    @checked
    def __init__(
        self,
        steps: Count = 1,
        learning_rate: Weight = 1e-3,
        ema_decay: Fraction = 0.9,
        input_correction: bool = True,
        self_training: bool = True,
        statistics_weight: Fraction = 0.3,
        mirrors: Annotated[int, Range(0, len(_MIRRORS))] = 3,
        guard_margin: Weight = 0.05,
        recall: Fraction = 0.05,
        voxel_mm: Weight = PAPER_VOXEL_MM,
        **published: Any,
    ) -> None:
        published = {"momentum": None, **published}
        super().__init__(steps, learning_rate, ema_decay=ema_decay, voxel_mm=voxel_mm, **published)
        self.input_correction, self.statistics_weight, self.voxel_mm = input_correction, statistics_weight, voxel_mm
        self.mirrors, self.guard_margin, self.recall = _MIRRORS[:mirrors], guard_margin, recall
        self.self_training = self_training

    def reset(self) -> None:
        super().reset()
        self.site, self.setbacks = SiteMemory(), 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"setbacks": self.setbacks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.setbacks = state["setbacks"]

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"site": self.site}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        source_logits = self.source(image)
        tumour = (source_logits[0] > 0).any(dim=0)
        if not tumour.any():
            return Prediction(source_logits, source_logits, note="no tumour was found, so nothing was adapted")
        corrected, signature = correct(image, tumour, self.voxel_mm)
        image, note = corrected if self.input_correction else image, ""
        before = copy.deepcopy(self.state_dict())
        if self.site.is_foreign(signature):
            note = "unlike the cases before it, so adaptation started afresh"
            self._restart()

        self.site.add(signature)
        with self.site.anchoring(self.teacher.batch_norms, self.origin.batch_norms, self.statistics_weight):
            probabilities = self.teacher(image).sigmoid_()
        if not reliability(probabilities) >= reliability(source_logits.sigmoid()) - self.guard_margin:
            return self._keep_source(source_logits, before, "adaptation made it less reliable")

        disagreement = self._self_train(image, tumour, rng) if self.self_training else None
        for axes in self.mirrors:
            probabilities += self.teacher(image.flip(axes)).sigmoid_().flip(axes)
        if not math.isfinite(sum(sum(step.values()) for step in self.losses) + probabilities.sum().item()):
            return self._keep_source(source_logits, before, "adaptation was not finite")
        self.setbacks = 0
        return Prediction(probabilities.div_(1 + len(self.mirrors)).logit_(1e-6), source_logits, disagreement, note)

    def _self_train(self, image: torch.Tensor, tumour: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        box = tumour_box(tumour, _BOX_MM / self.voxel_mm)
        self.student.follow(self.teacher, decay=1)
        variance = self._train(channels_last(image[box]), rng)
        self.student.follow(self.origin, decay=1 - self.recall, statistics=False)
        disagreement = variance.new_zeros(*variance.shape[:2], *tumour.shape)
        disagreement[box] = variance
        return disagreement

    def _keep_source(self, logits: torch.Tensor, before: dict[str, Any], reason: str) -> Prediction:
        self.load_state_dict(before)
        self.setbacks += 1
        if self.setbacks == _DRIFT_CASES:
            self._restart()
        return Prediction(logits, logits, note=f"{reason}, so this is the source model's mask")

    def _restart(self) -> None:
        place = self.cases_seen
        self.reset()
        self.cases_seen = place


def tumour_box(tumour: torch.Tensor, side: float) -> tuple[Any, ...]:
    """The index of a box, at least ``side`` voxels wide, about the centre of ``tumour`` (X, Y, Z).

    Each axis is shortened by a multiple of 32, so a network that takes the whole image also takes the box.
    """
    box = []
    for axis, size in enumerate(tumour.shape):
        profile = tumour.sum(dim=[other for other in range(3) if other != axis])
        centre = int((profile * torch.arange(size, device=tumour.device)).sum() // profile.sum())
        length = size - 32 * max(int((size - side) // 32), 0)
        start = min(max(centre - length // 2, 0), size - length)
        box.append(slice(start, start + length))
    return (..., *box)
