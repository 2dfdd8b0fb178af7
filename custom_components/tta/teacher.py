"""The teacher of ``vista``: the source model, shown better images than the site has."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from custom_components.imaging.shifts import weak_enhancement
from custom_components.regions import SEQUENCES, nest
from custom_components.tta.boxes import WHOLE, Box
from custom_components.tta.correction import USUAL_ECHO, correct, echo_level
from custom_components.tta.lfccs import AmplitudeSwap
from custom_components.tta.losses import view_variance
from custom_components.tta.ugps import dilation_size, swap_patches, uncertain_region

Network = Callable[[torch.Tensor], torch.Tensor]
MIRRORS = ((2,), (3, 4), (2, 3, 4))
_BRIGHTENING = {"T1c": 0.6}
_UNSURE = 0.25


class PseudoLabels(NamedTuple):
    """What the teacher makes of one case. Each map is (1, C, X, Y, Z).

    Attributes:
        probabilities: of ET, TC and WT, nested.
        trusted: one channel, false where the gate drops a voxel.
        disagreement: the variance of the probabilities across the cross-sequence views.
    """

    probabilities: torch.Tensor
    trusted: torch.Tensor
    disagreement: torch.Tensor


@dataclass(frozen=True)
class Teacher:
    """Labels a case from a restored image, and gates the labels by VISTA's cross-sequence views of the tumour.

    ``Vista`` describes the settings.
    """

    voxel_mm: float
    input_correction: bool
    mirrors: int
    lfccs: bool
    ugps: bool
    variance_gate: bool
    variance_threshold: float

    def __call__(
        self, network: Network, image: torch.Tensor, logits: torch.Tensor, box: Box, rng: np.random.Generator
    ) -> PseudoLabels:
        """The labels of ``image`` (1, 4, X, Y, Z), for which ``network`` gave ``logits``; ``box`` holds the tumour."""
        probabilities, restored, seen = nest(logits.sigmoid()), image, box
        anchor = probabilities[box].clone()
        if self.input_correction:
            corrected = correct(image, probabilities[0, 2] > 0.5, self.voxel_mm)
            is_ghosted = echo_level(image[0, SEQUENCES.index("T1c")], self.voxel_mm) > USUAL_ECHO
            restored = corrected if is_ghosted else brighten(corrected, _BRIGHTENING)  # Ghosts would become tumour.
            # Under noise or bias the source may have missed tumour outside the box.
            seen = box if corrected is image else WHOLE
        mirrors = MIRRORS[: self.mirrors] or ((),)
        views = [network(restored[seen].flip(axes)).sigmoid().flip(axes) for axes in mirrors]
        mean = nest(torch.stack(views).mean(dim=0))
        # Brightening T1c brings out the core, but can hide oedema that the plain image shows.
        mean[:, 2].clamp_(min=probabilities[seen][:, 2])
        probabilities[seen] = mean

        disagreement, trusted = torch.zeros_like(probabilities), torch.ones_like(logits[:, :1], dtype=torch.bool)
        if self.variance_gate:
            swapped = self._cross_sequence_views(image[box], anchor, rng)
            disagreement[box] = variance = view_variance([anchor, *(nest(network(view).sigmoid()) for view in swapped)])
            doubtful = (variance > self.variance_threshold) & ((probabilities[box] - 0.5).abs() < _UNSURE)
            trusted[box] = ~doubtful.any(dim=1, keepdim=True)
        return PseudoLabels(probabilities, trusted, disagreement)

    def _cross_sequence_views(
        self, image: torch.Tensor, anchor: torch.Tensor, rng: np.random.Generator
    ) -> list[torch.Tensor]:
        present = [index for index, volume in enumerate(image[0]) if volume.any()]
        if len(present) < 2:
            return []
        first, second = (tuple(rng.choice(present, 2, replace=False).tolist()) for _ in range(2))
        views = [AmplitudeSwap(image)(first)] if self.lfccs else []
        if self.ugps:
            views.append(swap_patches(image, uncertain_region(anchor, 0.95, dilation_size(self.voxel_mm)), second))
        return views


def brighten(image: torch.Tensor, gains: Mapping[str, float]) -> torch.Tensor:
    """``image`` (1, 4, X, Y, Z) with more of what is over half a deviation above a sequence's mean, by its gain."""
    view = image.clone()
    for sequence, gain in gains.items():
        volume = view[0, SEQUENCES.index(sequence)]
        volume.copy_(weak_enhancement(volume, -gain, (), np.random.default_rng(0)) * (volume != 0))
    return view
