"""The engine that fine-tunes a trained network, on pseudo-labels or annotated slices, in 2-D or 3-D."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import Trainer
from torch import nn

from custom_components.training.hold_out import HoldOut

_LONGEST_EPOCH = 25


class FineTuner(Trainer, ABC):
    """Takes a fixed number of steps on the loss that a subclass draws. An epoch is the few steps between checkpoints.

    There is no pass over the data, so the time does not depend on how much there is.

    Args:
        seed: with the iteration, decides a step's random draws, so a resumed run repeats them. None follows torch's
            global seed instead.
        gradient_norm: longer gradients are shortened to this.
        handlers: anything with MONAI's ``attach(engine)``.
        hold_out: scores the network part of the way through.
    """

    def __init__(
        self,
        device: torch.device,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        steps: int,
        seed: int | None = None,
        gradient_norm: float | None = None,
        handlers: Sequence[Any] = (),
        hold_out: HoldOut | None = None,
    ) -> None:
        self.network, self.optimizer, self.hold_out = network, optimizer, hold_out
        self.steps, self.seed, self.gradient_norm = steps, seed, gradient_norm
        length = max(length for length in range(1, _LONGEST_EPOCH + 1) if steps % length == 0)
        super().__init__(device, steps // length, itertools.repeat({}), length, handlers=handlers, decollate=False)

    def state_dict(self) -> Any:
        return super().state_dict() | ({"held_out_scores": self.hold_out.after} if self.hold_out else {})

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict(state_dict)
        if self.hold_out:
            self.hold_out.after = state_dict["held_out_scores"]

    @abstractmethod
    def _loss(self, rng: np.random.Generator) -> torch.Tensor:
        """Draw a batch and return its loss."""

    def _after_step(self) -> None:
        """Runs once the weights have changed, before any handler."""

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, torch.Tensor]:
        seed = int(torch.randint(2**62, ())) if self.seed is None else [self.seed, self.state.iteration]
        with torch.enable_grad():
            loss = self._loss(np.random.default_rng(seed))
            self.optimizer.zero_grad()
            loss.backward()
        if self.gradient_norm is not None:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.gradient_norm)
        self.optimizer.step()
        self._after_step()
        if self.hold_out:
            self.hold_out.after_step(self.state.iteration, self.network)
        return {"loss": loss.detach()}
