"""The default method: a student learns a whole site from a teacher that VISTA's views keep in check."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from torch import nn

from custom_components import runtime
from custom_components.arguments import Count, Fraction, Natural, Range, Weight, checked
from custom_components.metrics import find_collapse
from custom_components.regions import activate, to_levels
from custom_components.tta.adapter import Adapter, Prediction
from custom_components.tta.boxes import WHOLE, Box, tumour_box
from custom_components.tta.new_parts import doubt_new_parts
from custom_components.tta.norms import NormLayers
from custom_components.tta.teacher import MIRRORS, PseudoLabels, Teacher
from custom_components.tta.ugps import PAPER_VOXEL_MM

_REMEMBERED_CASES = 24
#: From this many cases on, the teacher has half of the say in an answer.
_ENOUGH_CASES = 12
_BACKGROUND_LOGIT = -16.0
#: The student's second opinion is of the image with this much contrast.
_CONTRAST = 1.3
#: From this volume on, a case's message mentions the new parts that were left out.
_NOTED_ML = 0.5


class Vista(Adapter):
    """Answers at once with what ``training.learn_site`` has taught it so far; before that, as the source model.

    The answer is the mean of the student's logits and the teacher's, which spares the cases on which the student
    overshoots. If a case's mask has collapsed against the source's, or is not finite, it gets the source's. Small,
    separate parts that the source lacks are left out, unless they are sure.

    Args:
        steps: the student's updates for each new case. Fewer than a dozen cases get fewer, at a lower rate.
        learning_rate: Adam's.
        lfccs: gate by the view with exchanged low-frequency amplitudes.
        ugps: gate by the view with exchanged uncertain patches.
        pseudo_label_loss: the student learns the teacher's masks. False has it learn the probabilities.
        consistency_loss: the student learns from degraded images. False shows it the images as they are.
        variance_gate: drop the voxels of which the teacher is unsure and on which those views disagree.
        variance_threshold: the most disagreement that passes that gate.
        input_correction: the teacher sees the case with unusual noise and bias removed, and T1c brightened.
        mirrors: how many mirror images the teacher averages, from 0 to 3. With 0 it sees the image unmirrored.
        self_training: false trains no student, and the teacher answers each case.
        guard_margin: by how much the student's Dice against the teacher may fall short of the source's.
        statistics_weight: the site's share in the batch statistics, which stay the source's. Saved configs set it to 0.
        whole_images: for a network that takes only one size, use no boxes or patches.
        voxel_mm: the mean side of the network's voxels.
        episodic: nothing carries over from case to case, so the teacher answers each.

    Attributes:
        student: the adapted network; None until a site has been learnt.
        cases_learnt: how many cases it has learnt from.
        setback: why the last attempt to learn was undone, if it was.
    """

    @checked
    def __init__(
        self,
        steps: Count = 6,
        learning_rate: Weight = 4e-4,
        lfccs: bool = True,
        ugps: bool = True,
        pseudo_label_loss: bool = True,
        consistency_loss: bool = True,
        variance_gate: bool = True,
        variance_threshold: Weight = 0.05,
        input_correction: bool = True,
        mirrors: Annotated[int, Range(0, len(MIRRORS))] = 2,
        self_training: bool = True,
        guard_margin: Fraction = 0.1,
        statistics_weight: Annotated[float, Range(0, 0)] = 0,
        whole_images: bool = False,
        voxel_mm: Weight = PAPER_VOXEL_MM,
        episodic: bool = False,
        seed: Natural = 0,
    ) -> None:
        super().__init__(episodic, seed)
        self.steps, self.learning_rate, self.guard_margin = steps, learning_rate, guard_margin
        self.pseudo_label_loss, self.consistency_loss = pseudo_label_loss, consistency_loss
        self.learns, self.whole_images, self.voxel_mm = self_training and not episodic, whole_images, voxel_mm
        self.teacher = Teacher(voxel_mm, input_correction, mirrors, lfccs, ugps, variance_gate, variance_threshold)

    def reset(self) -> None:
        super().reset()
        self.student: nn.Module | None = None
        self.cases_learnt, self.setback = 0, ""
        self._remembered: dict[bytes, tuple[Box, torch.Tensor]] = {}

    def pseudo_labels(self, image: torch.Tensor, rng: np.random.Generator) -> tuple[PseudoLabels, torch.Tensor] | None:
        """The teacher's labels for a case (1, 4, X, Y, Z), and the source's logits. Call ``bind`` first.

        A case in which the source finds no tumour has none: it is more likely a miss than something to learn.
        """
        logits = self.unadapted(image)
        if not (logits > 0).any() or not logits.isfinite().all():
            return None
        runtime.release_freed_memory()  # The box's maps have other sizes, and would not reuse what was freed.
        labels = self.teacher(self.unadapted, image, logits, self.box(logits), rng)
        runtime.release_freed_memory()
        self._remembered[_digest(image)] = self._boxed(logits, labels.probabilities.logit(1e-6))
        if len(self._remembered) > _REMEMBERED_CASES:
            del self._remembered[next(iter(self._remembered))]
        return labels, logits

    def box(self, logits: torch.Tensor) -> Box:
        """The part of a case that further passes need to see, given its ``logits``."""
        return WHOLE if self.whole_images else tumour_box((logits[0] > 0).any(dim=0), self.voxel_mm, self.source)

    def adopt(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Answer with these weights from now on."""
        self.student = runtime.frozen(self.source)
        self.student.load_state_dict(weights)
        self._fast_student = runtime.for_inference(self.student)
        self._fast_source = None  # It holds a large buffer, and the cases that were just labelled do not need it.

    def adapted_weights(self) -> dict[str, torch.Tensor]:
        return (self.source if self.student is None else self.student).state_dict()

    def state_dict(self) -> dict[str, Any]:
        """It holds the source's weights too, since they stay the teacher's however often the site grows."""
        state = super().state_dict() | {"cases_learnt": self.cases_learnt, "setback": self.setback}
        if self.student is not None:
            state |= {"source_weights": self.source.state_dict(), "student_weights": self.student.state_dict()}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.reset()
        super().load_state_dict(state)
        self.cases_learnt, self.setback = state.get("cases_learnt", 0), state.get("setback", "")
        if "teacher" in state:  # Releases 0.1.0 and 0.2.0 changed only the norm layers, and their teacher answered.
            norms = NormLayers(self.source).norms
            norms.load_state_dict(state["teacher"])
            self.adopt(self.source.state_dict())
            norms.load_state_dict(state["source"])
        elif "student_weights" in state:
            self.adopt(state["student_weights"])
            self.source.load_state_dict(state["source_weights"])

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        if not self.learns:
            source_logits = self.unadapted(image)
            if not (source_logits > 0).any():
                return Prediction(source_logits, source_logits, note="no tumour was found, so nothing was adapted")
            labels = self.teacher(self.unadapted, image, source_logits, self.box(source_logits), rng)
            answer = Prediction(labels.probabilities.logit(1e-6), source_logits, labels.disagreement)
        elif self.student is None:
            logits = self.unadapted(image)
            return Prediction(logits, logits, note=self.setback)
        else:
            answer, source_logits = self._joint_answer(image, rng)

        voxel_ml = self.voxel_mm**3 / 1000
        masks = [to_levels(activate(logits)) for logits in (answer.logits, source_logits)]
        fault = find_collapse(masks[0], masks[1], voxel_ml)
        if fault := fault if answer.logits.isfinite().all() else "adaptation was not finite":
            logits = self.unadapted(image)
            return Prediction(logits, logits, note=f"{fault}, so this is the source model's mask")
        logits, doubted_ml = doubt_new_parts(answer.logits, source_logits, voxel_ml)
        notes = [answer.note] if answer.note else []
        if doubted_ml >= _NOTED_ML:
            notes.append(f"{doubted_ml:.1f} ml that only adaptation marks was left out; see the uncertainty map")
        return answer._replace(logits=logits, note="; ".join(notes))

    def _joint_answer(self, image: torch.Tensor, rng: np.random.Generator) -> tuple[Prediction, torch.Tensor]:
        """With the source's logits, which are exact to float16 at the tumour and blank elsewhere."""
        remembered = self._remembered.pop(_digest(image), None)
        box, parts = remembered or self._teachers_answer(image, rng)
        logits = runtime.forward(self._fast_student, image)
        source_logits = torch.full_like(logits, _BACKGROUND_LOGIT)
        source_logits[box], teachers = parts.to(logits).split(1)
        own = logits.clone()
        logits[box] = logits[box].lerp(teachers, min(self.cases_learnt / _ENOUGH_CASES, 1) / 2)

        box, second_opinion = self.box(logits), torch.zeros_like(logits[:, :1], dtype=torch.uint8)
        second_opinion[box] = to_levels(activate(runtime.forward(self._fast_student, _CONTRAST * image[box])))
        answer = Prediction(logits, source_logits, note=self.setback, second_opinion=second_opinion)
        return answer._replace(unblended_logits=own), source_logits

    def _teachers_answer(self, image: torch.Tensor, rng: np.random.Generator) -> tuple[Box, torch.Tensor]:
        logits = self.unadapted(image)
        if not (logits > 0).any():
            return self._boxed(logits, logits)
        ungated = dataclasses.replace(self.teacher, variance_gate=False)
        labels = ungated(self.unadapted, image, logits, self.box(logits), rng)
        return self._boxed(logits, labels.probabilities.logit(1e-6))

    def _boxed(self, source_logits: torch.Tensor, teachers: torch.Tensor) -> tuple[Box, torch.Tensor]:
        box = self.box(torch.maximum(source_logits, teachers))
        return box, torch.cat([source_logits[box], teachers[box]]).to("cpu", torch.float16)


def _digest(image: torch.Tensor) -> bytes:
    voxels = image.movedim(1, -1).contiguous().cpu().numpy()
    return hashlib.sha256(voxels.data).digest() + repr(image.shape).encode()
