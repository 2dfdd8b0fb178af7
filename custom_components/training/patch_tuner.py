"""Fine-tuning a 3-D network on patches."""

import contextlib
import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from custom_components import runtime
from custom_components.training.fine_tuning import FineTuner
from custom_components.training.hold_out import HoldOut
from custom_components.training.patches import ADJACENT, PSEUDO_LABEL, Example, ExampleStore, degrade
from custom_components.tta.boxes import side_near

_ENOUGH_CASES = 12
_WARM_UP = 0.1
_SMOOTH_VOXELS = 20


@dataclass(frozen=True)
class Recipe:
    """How a ``PatchTuner`` trains.

    Attributes:
        learning_rate: Adam's, at its peak.
        voxel_mm: the mean side of the network's voxels.
        patch_mm: a patch's sides; None takes whole images.
        degradation: how much worse the images are made, from 0 to 1.
        pseudo_weight: the weight of the loss on pseudo-labels; that on annotated voxels has 1.
    """

    learning_rate: float
    voxel_mm: float
    patch_mm: Sequence[float] | None
    degradation: float
    pseudo_weight: float = 1.0


class PatchTuner(FineTuner):
    """Trains a copy of ``network`` on one patch a step, with its batch statistics fixed.

    The layers at full resolution stay fixed too, but for the last: they hold few weights and take much of the time.

    The rate rises over the first tenth of the steps, and falls linearly to zero. ``state_dict`` holds all that a
    resumed run needs, the network and the optimizer included.

    Args:
        rows: for each step, its example in ``examples``.
    """

    def __init__(
        self,
        network: nn.Module,
        examples: ExampleStore,
        rows: Sequence[int],
        recipe: Recipe,
        seed: int,
        handlers: Sequence[Any] = (),
        hold_out: HoldOut | None = None,
    ) -> None:
        runtime.keep_freed_memory()
        self.examples, self.rows, self.recipe = examples, rows, recipe
        network = runtime.frozen(network)
        self._like = next(network.parameters())
        fixed = finest_layers(network, self._draw(0, np.random.default_rng(seed)).image[None])
        network.requires_grad_(True)
        for layer in fixed:
            layer.requires_grad_(False)
        weights = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimizer = torch.optim.Adam(weights, recipe.learning_rate, fused=True)
        super().__init__(self._like.device, network, optimizer, len(rows), seed, 1.0, handlers, hold_out)

    def state_dict(self) -> Any:
        return super().state_dict() | {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict(state_dict)
        self.network.load_state_dict(state_dict["network"])
        self.optimizer.load_state_dict(copy.deepcopy(state_dict["optimizer"]))

    def _loss(self, rng: np.random.Generator) -> torch.Tensor:
        step, recipe = self.state.iteration - 1, self.recipe
        share = min((step + 1) / (_WARM_UP * self.steps), 1) * (1 - step / self.steps)
        self.optimizer.param_groups[0]["lr"] = share * recipe.learning_rate

        image, targets, trust = self._draw(step, rng)
        logits = runtime.forward(self.network, image[None])[0].contiguous()
        terms = ((trust == PSEUDO_LABEL, recipe.pseudo_weight), (trust >= ADJACENT, 1.0))
        losses = [weight * masked_loss(logits, targets, mask) for mask, weight in terms if mask.any()]
        return torch.stack(losses).sum() if losses else 0 * logits.sum()

    def _draw(self, step: int, rng: np.random.Generator) -> Example:
        recipe, row = self.recipe, self.rows[step]
        sides: Sequence[int] = self.examples.shapes[row]
        if recipe.patch_mm is not None:
            sides = [side_near(mm / recipe.voxel_mm, size) for mm, size in zip(recipe.patch_mm, sides, strict=True)]
        image, targets, trust = self.examples.draw(row, sides, self._like.device, rng)
        image = degrade(image, recipe.degradation, recipe.voxel_mm, rng)
        return Example(image.to(self._like.dtype), targets.to(self._like.dtype), trust)


def masked_loss(logits: torch.Tensor, targets: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Dice + binary cross-entropy of regions (3, ...) over the voxels of ``mask`` (1, ...); 0 if there are none."""
    logits, targets, weights = logits.flatten(1), targets.flatten(1), mask.flatten(1).to(logits.dtype)
    errors = binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    found, wanted = logits.sigmoid() * weights, targets * weights
    dice = (2 * (found * wanted).sum(dim=1) + _SMOOTH_VOXELS) / (found.sum(dim=1) + wanted.sum(dim=1) + _SMOOTH_VOXELS)
    return errors / (len(logits) * weights.sum()).clamp(min=1) + 1 - dice.mean()


def share_of_rate(cases: int) -> float:
    """The share of the learning rate that so many cases can bear: √(cases / 12), and all of it from twelve on."""
    return math.sqrt(min(cases / _ENOUGH_CASES, 1))


@torch.no_grad()
def finest_layers(network: nn.Module, images: torch.Tensor) -> list[nn.Module]:
    """The layers with weights whose maps have the most voxels, apart from the one that runs last."""
    voxels: dict[nn.Module, int] = {}

    def record(layer: nn.Module, _: Any, output: Any) -> None:
        voxels[layer] = output.shape[2:].numel() if isinstance(output, torch.Tensor) else 0

    with contextlib.ExitStack() as hooks:
        for layer in network.modules():
            if list(layer.parameters(recurse=False)) and not list(layer.children()):
                hooks.enter_context(layer.register_forward_hook(record))
        runtime.forward(network, images)
    return [layer for layer in list(voxels)[:-1] if voxels[layer] == max(voxels.values())]


def in_turn(rows: Sequence[int], count: int, rng: np.random.Generator) -> list[int]:
    """``count`` of ``rows``, going round them in one random order after another."""
    rounds = [rng.permutation(rows) for _ in range(count // len(rows) + 1)]
    return np.concatenate(rounds)[:count].tolist()
