"""DPL: denoised pseudo-labels, without annotation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, dropout

from custom_components import runtime
from custom_components.arguments import Count, Fraction, Weight, checked
from custom_components.errors import InputError
from custom_components.regions import LEVEL_NAMES, region_logits
from custom_components.training.comparison.base import ComparisonLearner
from custom_components.training.comparison.decoder import Decoder, cropped, inputs_of
from custom_components.training.slice_views import strong_view


def agrees_with_prototypes(features: Tensor, probs: Tensor, labels: Tensor, stable: Tensor) -> Tensor:
    """Whether each pixel's ``features`` (N, D, X, Y) are nearer to the prototype of its label than to the other one.

    A region's two prototypes are the mean features of the batch's ``stable`` pixels in it and outside it, weighted by
    ``probs`` and by 1 − ``probs``; all three are (N, regions, X, Y). A prototype without pixels is infinitely far.
    """
    distances = []
    for weights in (probs * (stable & labels), (1 - probs) * (stable & ~labels)):
        total = weights.sum(dim=(0, 2, 3))
        prototypes = torch.einsum("nrxy,ndxy->rd", weights, features) / total[:, None].clamp(min=1e-12)
        squares = (features[:, None] - prototypes[..., None, None]).square().sum(dim=2)
        distances.append(squares.masked_fill(total[:, None, None] == 0, torch.inf))
    return (distances[0] < distances[1]) == labels


class DPL(ComparisonLearner):
    """The network learns, on strong views, the frozen source's labels where those are trustworthy.

    ``passes`` under dropout give each region's logit z. The label is 1[mean σ(z) > ``threshold``]. It counts where the
    deviation of σ(z/2) is under ``deviation`` and the nearer prototype agrees. The loss is binary cross-entropy.

    Args:
        dropout_rate: of the features that the last convolution reads.
    """

    title, needs_annotations = "DPL", False

    @checked
    def __init__(
        self,
        *args: Any,
        passes: Count = 10,
        dropout_rate: Fraction = 0.1,
        threshold: Fraction = 0.75,
        deviation: Weight = 0.05,
        **settings: Any,
    ) -> None:
        super().__init__(*args, **settings)
        if passes < 2:
            raise InputError(f"passes is {passes}; a deviation needs at least 2")
        self.passes, self.dropout_rate, self.threshold, self.deviation = passes, dropout_rate, threshold, deviation
        self.source = runtime.frozen(self.student)
        self.head = Decoder(self.source, self._blank_slice()).scales[0]
        if self.source.get_submodule(self.head).out_channels != len(LEVEL_NAMES):
            raise InputError(f"DPL needs a network whose last convolution gives the logits; {self.head} does not")

    @torch.no_grad()
    def pseudo_labels(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The regions' labels (N, 3, X, Y), and where they count. Only the last convolution runs for each pass."""
        with inputs_of(self.source, [self.head]) as maps:
            logits = runtime.forward(self.source, images, self.dtype)
        head, features = self.source.get_submodule(self.head), maps[self.head].to(logits)
        rest = logits - cropped(head(features), logits)  # what a shortcut adds
        passes = (rest + cropped(head(dropout(features, self.dropout_rate)), logits) for _ in range(self.passes))
        draws = torch.stack([region_logits(drawn) for drawn in passes])
        probs, stable = draws.sigmoid().mean(dim=0), (draws / 2).sigmoid().std(dim=0) < self.deviation
        labels = probs > self.threshold
        return labels, stable & agrees_with_prototypes(cropped(features, logits), probs, labels, stable)

    def _loss(self, rng: np.random.Generator) -> Tensor:
        images = self._unlabelled(rng)
        labels, kept = self.pseudo_labels(images)
        logits = region_logits(self._logits(self.network, strong_view(images, self.pixel_mm, rng)))
        total = binary_cross_entropy_with_logits(logits, labels.to(logits), kept.to(logits), reduction="sum")
        return self.unsupervised_weight * total / kept.sum().clamp(min=1)
