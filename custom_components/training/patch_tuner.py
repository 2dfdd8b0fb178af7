"""Fine-tuning a 3-D network on patches."""

import contextlib
import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from custom_components import runtime
from custom_components.networks import WrappedNetwork
from custom_components.training.fine_tuning import FineTuner
from custom_components.training.hold_out import HoldOut
from custom_components.training.patches import ADJACENT, PSEUDO_LABEL, ExampleStore, degrade, draw_centre, patch_centres
from custom_components.tta.boxes import side_near, with_context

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
    A network that works in windows is shown a whole one, and learns from a ``patch`` of it.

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
        fixed = finest_layers(network, lambda: self._pass(network, 0, np.random.default_rng(seed)))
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

        logits, targets, trust = self._pass(self.network, step, rng)
        terms = ((trust == PSEUDO_LABEL, recipe.pseudo_weight), (trust >= ADJACENT, 1.0))
        losses = [weight * masked_loss(logits, targets, mask) for mask, weight in terms if mask.any()]
        return torch.stack(losses).sum() if losses else 0 * logits.sum()

    def _pass(self, network: nn.Module, step: int, rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
        """The logits of a patch of the step's example, and its targets and trust."""
        recipe, row = self.recipe, self.rows[step]
        shape: Sequence[int] = self.examples.shapes[row]
        sides = shape
        if recipe.patch_mm is not None:
            sides = [side_near(mm / recipe.voxel_mm, size) for mm, size in zip(recipe.patch_mm, shape, strict=True)]
        drawn = self.examples.draw(row, with_context(sides, network, shape), self._like.device, rng)
        image = degrade(drawn.image, recipe.degradation, recipe.voxel_mm, rng)[None].to(self._like.dtype)
        targets = drawn.targets.to(self._like.dtype)
        if not isinstance(network, WrappedNetwork):
            return runtime.forward(network, image)[0].contiguous(), targets, drawn.trust
        with runtime.autocast(image):
            logits, box = network.patch(image, draw_centre(patch_centres(drawn), sides, rng), sides)
        return logits[0].contiguous(), targets[box], drawn.trust[box]


def masked_loss(logits: torch.Tensor, targets: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Dice + binary cross-entropy of regions (3, ...) over the voxels of ``mask`` (1, ...); 0 if there are none."""
    logits, targets, weights = logits.flatten(1), targets.flatten(1), mask.flatten(1).to(logits.dtype)
    errors = binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    found, wanted = logits.sigmoid() * weights, targets * weights
    dice = (2 * (found * wanted).sum(dim=1) + _SMOOTH_VOXELS) / (found.sum(dim=1) + wanted.sum(dim=1) + _SMOOTH_VOXELS)
    return errors / (len(logits) * weights.sum()).clamp(min=1) + 1 - dice.mean()


def rate_factor(cases: int) -> float:
    """The factor on the learning rate for so many cases: √(cases / 12), and 1 from twelve on."""
    return math.sqrt(min(cases / _ENOUGH_CASES, 1))


@torch.no_grad()
def finest_layers(network: nn.Module, run: Callable[[], Any]) -> list[nn.Module]:
    """The layers with weights whose maps have the most voxels in ``run``, apart from each fold's last."""
    voxels: dict[nn.Module, int] = {}

    def record(layer: nn.Module, _: Any, output: Any) -> None:
        voxels[layer] = output.shape[2:].numel() if isinstance(output, torch.Tensor) else 0

    with contextlib.ExitStack() as hooks:
        for layer in network.modules():
            if list(layer.parameters(recurse=False)) and not list(layer.children()):
                hooks.enter_context(layer.register_forward_hook(record))
        run()
    folds = [set(fold.modules()) for fold in (network.folds if isinstance(network, WrappedNetwork) else [network])]
    earlier = [layer for fold in folds for layer in [layer for layer in voxels if layer in fold][:-1]]
    return [layer for layer in earlier if voxels[layer] == max(voxels.values())]


def shuffled_cycle(rows: Sequence[int], count: int, rng: np.random.Generator) -> list[int]:
    """``count`` of ``rows``, going round them in one random order after another."""
    rounds = [rng.permutation(rows) for _ in range(count // len(rows) + 1)]
    return np.concatenate(rounds)[:count].tolist()
