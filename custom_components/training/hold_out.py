"""Annotated cases that join training late, so that they can first judge it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from custom_components.metrics import Verdict, dice, judge
from custom_components.regions import activate, to_levels, to_regions

_Case = TypeVar("_Case")
_MOST_HELD_OUT = 12
_SHARE_OF_STEPS = 0.6


def choose_held_out(cases: Sequence[_Case], seed: int) -> list[_Case]:
    """A third of the annotated ``cases``, but three if as many remain, and at most twelve.

    Whole cases are held out, since a slice is much like its neighbours.

    >>> [len(choose_held_out(range(count), seed=0)) for count in (1, 2, 4, 6, 23, 600)]
    [0, 1, 2, 3, 8, 12]
    """
    count = min(max(round(len(cases) / 3), 3), len(cases) // 2, _MOST_HELD_OUT)
    return [cases[row] for row in sorted(np.random.default_rng(seed).permutation(len(cases))[:count])]


def annotated_dice(logits: torch.Tensor, levels: torch.Tensor) -> float:
    """The mean Dice of the regions over one case's annotated voxels, given their logits (C, P) and levels (P,)."""
    found = to_levels(activate(logits[None])).cpu()
    return float(dice(to_regions(found), to_regions(levels[None, None].cpu())).mean())


class HoldOut:
    """Scores a network on the held-out cases now, and again after step ``until``. Only then may they be trained on.

    Args:
        score: gives a network's Dice on each held-out case.
        annotated: the number of annotated cases, held out or not.
    """

    def __init__(self, network: nn.Module, score: Callable[[nn.Module], list[float]], annotated: int, steps: int):
        self.score, self.annotated, self.until = score, annotated, max(round(_SHARE_OF_STEPS * steps), 1)
        self.before, self.after = score(network), list[float]()

    def after_step(self, iteration: int, network: nn.Module) -> None:
        if iteration == self.until:
            self.after = self.score(network)

    def verdict(self, network: nn.Module) -> Verdict:
        """Given the network at the end of training."""
        return judge(self.before, self.after, self.annotated, self.score(network))
