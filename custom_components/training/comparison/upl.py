"""UPL-SFDA: uncertainty-aware pseudo-labels from four decoders, without annotation."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from custom_components.arguments import Fraction, checked
from custom_components.training.comparison.base import ComparisonLearner
from custom_components.training.comparison.decoder import Decoder, replacing_inputs

#: The axes that each decoder's slices are mirrored along.
_MIRRORS = ((), (2,), (3,), (2, 3))


def upl_loss(heads: Tensor, labels: Tensor) -> Tensor:
    """The heads' mean Dice loss of p·y against y, plus the mean of −p̄·log₂ p̄ over classes and pixels.

    ``heads`` holds probabilities (heads, N, K, X, Y), and ``labels`` (N, K, X, Y) marks each class's sure pixels. A
    class without any costs nothing.
    """
    found, wanted = (heads * labels).sum(dim=(1, 3, 4)), labels.sum(dim=(0, 2, 3))
    dice = (2 * found + 1e-5) / (found + wanted + 1e-5)
    mean = heads.mean(dim=0)
    return 1 - dice.mean() - (mean * mean.clamp(min=1e-12).log()).mean() / math.log(2)


class UPL(ComparisonLearner):
    """Three copies of the decoder join the network's own. Each reads the one encoder's view of another mirror image.

    A first pass labels the pixels where the four's mean probability is above ``threshold``. A second one, with other
    dropout, learns those labels and lowers the entropy of the mean.

    Args:
        dropout_rate: of the deepest map, where each decoder starts.
    """

    title, needs_annotations = "UPL", False

    @checked
    def __init__(self, *args: Any, threshold: Fraction = 0.95, dropout_rate: Fraction = 0.5, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.threshold, self.dropout_rate = threshold, dropout_rate
        decoder = Decoder(self.student, self._blank_slice())
        own = {weight for name in decoder.layers for weight in self.student.get_submodule(name).parameters(False)}
        encoder = {id(weight): weight for weight in self.student.parameters() if weight not in own}
        copies = nn.ModuleList(copy.deepcopy(self.student, dict(encoder)) for _ in _MIRRORS[1:])
        self._train_also(copies)
        self.heads, self.first_layer = [self.student, *copies], decoder.layers[0]

    def _probabilities(self, images: Tensor) -> Tensor:
        found = []
        for network, axes in zip(self.heads, _MIRRORS, strict=True):
            with replacing_inputs(network, [self.first_layer], lambda _, maps: dropout(maps, self.dropout_rate)):
                found.append(self._logits(network, images.flip(axes)).flip(axes).softmax(dim=1))
        return torch.stack(found)

    def _loss(self, rng: np.random.Generator) -> Tensor:
        images = self._unlabelled(rng)
        with torch.no_grad():
            labels = self._probabilities(images).mean(dim=0) > self.threshold
        return self.unsupervised_weight * upl_loss(self._probabilities(images), labels)
