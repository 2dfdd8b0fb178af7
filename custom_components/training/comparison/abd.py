"""ABD: two networks teach each other, on views that exchange their surest and least sure patches."""

import copy
from typing import Any

import numpy as np
import torch
from monai.losses import DiceLoss
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from custom_components.training.comparison.base import ComparisonLearner
from custom_components.training.slice_views import strong_view, weak_view

_GRID, _CANDIDATES = 4, 4
_SHARE_WITH_DISPLACED_LABELS = 2 / 3


def _patch_means(maps: Tensor) -> Tensor:
    """(N, C, X, Y) → (N, 16, C), the patches row by row."""
    height, width = (side - side % _GRID for side in maps.shape[2:])
    return adaptive_avg_pool2d(maps[..., :height, :width], _GRID).flatten(2).mT


def patch_confidence(logits: Tensor) -> Tensor:
    """Each patch's mean top probability, (N, 16)."""
    return _patch_means(logits.softmax(dim=1).amax(dim=1, keepdim=True))[..., 0]


def displace(maps: Tensor, places: Tensor, donor: Tensor, donor_places: Tensor) -> Tensor:
    """A copy of ``maps`` (N, C, X, Y) in which each slice's patch at ``places`` is the donor's at ``donor_places``."""

    def patches(of: Tensor) -> Tensor:
        height, width = (side // _GRID for side in of.shape[2:])
        return of.unfold(2, height, height).unfold(3, width, width)

    result, rows = maps.clone(), torch.arange(len(maps), device=maps.device)
    taken = patches(donor)[rows, :, donor_places // _GRID, donor_places % _GRID]
    patches(result)[rows, :, places // _GRID, places % _GRID] = taken
    return result


def made_easier(view: Tensor, logits: Tensor, other_view: Tensor, other_logits: Tensor) -> Tensor:
    """``view`` with its least sure patch replaced by the nearest, by KL divergence, of the other view's four surest."""
    places = patch_confidence(logits).argmin(dim=1)
    candidates = patch_confidence(other_logits).topk(_CANDIDATES).indices
    own = _patch_means(logits).log_softmax(dim=2).take_along_dim(places[:, None, None], dim=1)
    offered = _patch_means(other_logits).log_softmax(dim=2).take_along_dim(candidates[..., None], dim=1)
    nearest = (own.exp() * (own - offered)).sum(dim=2).argmin(dim=1, keepdim=True)
    return displace(view, places, other_view, candidates.gather(1, nearest)[:, 0])


class ABD(ComparisonLearner):
    """The network sees weak views, and a copy of it, the peer, strong ones.

    With S = (cross-entropy + Dice) / 2, each has the loss

        S(annotated) + 2·S(annotated, displaced) + ``gaussian_ramp``·Dice(against the other's mask),

    the last term on the unlabelled slices and again on both their views ``made_easier``. Half of the annotated slices
    are displaced the other way: their surest patch, with its labels, gives way to the other view's least sure one.
    """

    title = "ABD"

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.peer, self.dice = copy.deepcopy(self.student), DiceLoss(to_onehot_y=True, softmax=True, batch=True)
        self._train_also(self.peer)

    def _cross_teaching(self, first: Tensor, second: Tensor) -> Tensor:
        first_mask, second_mask = first.argmax(dim=1, keepdim=True), second.argmax(dim=1, keepdim=True)
        return self.dice(first, second_mask) + self.dice(second, first_mask)

    def _loss(self, rng: np.random.Generator) -> Tensor:
        images, levels = self._labelled(rng)
        if weight := self._weight():
            images = torch.cat([images, self._unlabelled(rng)])
        networks, count = (self.network, self.peer), len(levels)
        views = weak_view(images, rng), strong_view(images, self.pixel_mm, rng)
        logits = [self._logits(network, view) for network, view in zip(networks, views, strict=True)]
        loss = (self.supervised_loss(logits[0][:count], levels) + self.supervised_loss(logits[1][:count], levels)) / 2

        if self.state.iteration <= _SHARE_WITH_DISPLACED_LABELS * self.steps:
            chosen = self._send(torch.from_numpy(rng.random((count, 1, 1, 1)) < 0.5))
            confidence = [patch_confidence(part[:count].detach()) for part in logits]
            for own, other in ((0, 1), (1, 0)):
                view, places, donor_places = views[own][:count], confidence[own].argmax(1), confidence[other].argmin(1)
                harder = torch.where(chosen, displace(view, places, views[other][:count], donor_places), view)
                labels = torch.where(chosen, displace(levels, places, levels, donor_places), levels)
                loss = loss + self.supervised_loss(self._logits(networks[own], harder), labels)

        if weight:
            weak, strong = ((view[count:], part[count:].detach()) for view, part in zip(views, logits, strict=True))
            easier = torch.cat([made_easier(*weak, *strong), made_easier(*strong, *weak)])
            loss = loss + weight * self._cross_teaching(logits[0][count:], logits[1][count:])
            loss = loss + weight * self._cross_teaching(*(self._logits(network, easier) for network in networks))
        return loss
