"""MONAI's supervised engines, set up for this project's batches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from ignite.metrics import Average
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.inferers import Inferer
from torch import nn
from torch.utils.data import DataLoader

from custom_components.arguments import Count, checked
from custom_components.metrics import dice
from custom_components.performance import channels_last
from custom_components.regions import activate, to_levels, to_regions
from custom_components.training.batches import plain_batch


class SourceTrainer(SupervisedTrainer):
    """Supervised training. With ``amp``, a GPU computes in mixed precision; a CPU always uses float32."""

    @checked
    def __init__(
        self,
        device: torch.device,
        max_epochs: Count,
        train_data_loader: DataLoader,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable[..., torch.Tensor],
        prepare_batch: Callable[..., Any],
        inferer: Inferer,
        train_handlers: Sequence[Any],
        amp: bool = True,
    ) -> None:
        super().__init__(
            device,
            max_epochs,
            train_data_loader,
            channels_last(network),
            optimizer,
            loss_function,
            prepare_batch=prepare_batch,
            inferer=inferer,
            train_handlers=train_handlers,
            amp=amp and device.type == "cuda",
            decollate=False,
            optim_set_to_none=True,
        )


class Validator(SupervisedEvaluator):
    """Gives ``dice`` in its metrics: the mean over regions and cases, on the network's grid."""

    def __init__(
        self, device: torch.device, val_data_loader: DataLoader, network: nn.Module, inferer: Inferer | None = None
    ) -> None:
        super().__init__(device, val_data_loader, network, prepare_batch=plain_batch, inferer=inferer, decollate=False)
        Average(_mean_dice).attach(self, "dice")


def _mean_dice(output: dict[str, torch.Tensor]) -> float:
    predicted = to_levels(activate(output["pred"]))
    return float(dice(to_regions(predicted), to_regions(output["label"])).mean())
