"""What the comparison methods share."""

import math
from typing import Any

import torch
from torch import nn

from custom_components import distributed, runtime
from custom_components.errors import InputError
from custom_components.training.slice_learner import SliceLearner


def gaussian_ramp(progress: float) -> float:
    """The weight of the unlabelled slices, 0.1·exp(−5·(1 − t)²), at the run's fraction t."""
    return 0.1 * math.exp(-5 * (1 - progress) ** 2)


class ComparisonLearner(SliceLearner):
    """A method that may train ``extra`` layers beside the network. They are resumed with it, but are not its result."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        if distributed.processes() > 1:
            raise InputError(f"{self.title} runs in one process; start it without torchrun")
        super().__init__(*args, **settings)
        self.extra: nn.Module = nn.Identity()

    def state_dict(self) -> Any:
        return super().state_dict() | {"extra": self.extra.state_dict()}

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict(state_dict)
        self.extra.load_state_dict(state_dict["extra"])

    def _train_also(self, extra: nn.Module) -> None:
        """Give the optimiser those parameters of ``extra`` that it does not share with the network."""
        self.extra, shared = extra.to(self.state.device), set(self.student.parameters())
        self.optimizer.add_param_group({"params": [weight for weight in extra.parameters() if weight not in shared]})

    def _weight(self) -> float:
        return self.unsupervised_weight * gaussian_ramp(self.state.iteration / self.steps)

    def _logits(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        return runtime.forward(network.train(), images, self.dtype)

    def _blank_slice(self) -> torch.Tensor:
        return torch.zeros(1, *self.slices.images.shape[1:], device=self.state.device)
