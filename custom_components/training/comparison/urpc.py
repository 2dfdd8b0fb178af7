"""URPC: uncertainty-rectified consistency between the decoder's scales."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout2d, interpolate

from custom_components.regions import LEVEL_NAMES
from custom_components.training.comparison.base import ComparisonLearner
from custom_components.training.comparison.decoder import Decoder, cropped, inputs_of
from custom_components.training.slice_views import weak_view


def pyramid_consistency(logits: Tensor) -> Tensor:
    """The mean over scales of mean(v·(p − p̄)²) / mean(v) + mean(D), for ``logits`` (scales, N, K, X, Y).

    p̄ is the scales' mean probability, D = KL(p̄ ‖ p) at each pixel, and v = exp(−D).
    """
    log_probs = logits.log_softmax(dim=2)
    probs = log_probs.exp()
    mean = probs.mean(dim=0)
    divergence = (mean * (mean.clamp(min=1e-12).log() - log_probs)).sum(dim=2, keepdim=True)
    weights = (-divergence).exp()
    rectified = (weights * (probs - mean).square()).flatten(1).mean(dim=1) / (weights.flatten(1).mean(dim=1) + 1e-8)
    return rectified.mean() + divergence.mean()


def _add_noise(maps: Tensor) -> Tensor:
    return maps * torch.empty_like(maps).uniform_(0.7, 1.3)


def _drop_most_active(maps: Tensor) -> Tensor:
    activity = maps.mean(dim=1, keepdim=True)
    return maps * (activity < activity.amax(dim=(2, 3), keepdim=True) * maps.new_empty(()).uniform_(0.7, 0.9))


#: For the decoder's maps at the second to fourth scale.
_PERTURBATIONS: tuple[Callable[[Tensor], Tensor], ...] = (_add_noise, _drop_most_active, dropout2d)


class URPC(ComparisonLearner):
    """New heads read the decoder's next three scales, each perturbed in its own way, and are enlarged to full size.

    The loss is the scales' mean of (cross-entropy + Dice) / 2, plus ``gaussian_ramp`` times ``pyramid_consistency``.
    """

    title = "URPC"

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        decoder = Decoder(self.student, self._blank_slice())
        self.scales = list(decoder.scales[:4])
        self.heads = nn.ModuleList(nn.Conv2d(count, len(LEVEL_NAMES), 3, padding=1) for count in decoder.channels[1:4])
        for weight in self.heads.parameters():  # Random heads would send noise into the trained decoder.
            nn.init.zeros_(weight)
        self._train_also(self.heads)

    def _pyramid(self, images: Tensor) -> Tensor:
        with inputs_of(self.student, self.scales) as maps:
            outputs = [self._logits(self.network, images)]
        size = maps[self.scales[0]].shape[2:]
        for name, head, perturb in zip(self.scales[1:], self.heads, _PERTURBATIONS, strict=False):
            outputs.append(cropped(interpolate(head(perturb(maps[name].to(images))), size), images))
        return torch.stack(outputs)

    def _loss(self, rng: np.random.Generator) -> Tensor:
        images, levels = self._labelled(rng)
        if weight := self._weight():
            images = torch.cat([images, self._unlabelled(rng)])
        pyramid = self._pyramid(weak_view(images, rng))
        loss = torch.stack([self.supervised_loss(logits[: len(levels)], levels) for logits in pyramid]).mean() / 2
        return loss + weight * pyramid_consistency(pyramid[:, len(levels) :]) if weight else loss
