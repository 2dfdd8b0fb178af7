"""MONAI's supervised engines, set up for this project's batches."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.inferers import Inferer
from torch import nn
from torch.utils.data import DataLoader

from custom_components import distributed
from custom_components.arguments import Count, checked
from custom_components.metrics import dice
from custom_components.regions import activate, to_levels, to_regions
from custom_components.runtime import channels_last, has_bfloat16
from custom_components.training.batches import BatchesAhead, plain_batch


class SourceTrainer(SupervisedTrainer):
    """Supervised training.

    Args:
        amp: mixed precision on a GPU: bfloat16 if it has that, else float16.
        amp_on_cpu: also on a CPU that has bfloat16. This speeds a U-Net up, and slows SFADA-Net down.
    """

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
        amp_on_cpu: bool = False,
    ) -> None:
        channels_last(distributed.replica(network))
        self.bfloat16 = amp and has_bfloat16(device) and (amp_on_cpu or device.type != "cpu")
        batches: Any = BatchesAhead(train_data_loader, prepare_batch, device)
        super().__init__(
            device,
            max_epochs,
            batches,
            network,
            optimizer,
            loss_function,
            prepare_batch=lambda batch, *_, **__: batch,
            inferer=inferer,
            train_handlers=train_handlers,
            amp=amp and device.type == "cuda" and not self.bfloat16,
            decollate=False,
            optim_set_to_none=True,
        )
        self.inferer = _InBfloat16(inferer) if self.bfloat16 else inferer
        self.add_event_handler(Events.EPOCH_STARTED, lambda: setattr(batches, "epoch", self.state.epoch))


class _InBfloat16(Inferer):
    """Only the forward pass is cast: augmentation and the loss stay in float32."""

    def __init__(self, inferer: Inferer) -> None:
        self.inferer = inferer

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return self.inferer(inputs, network, *args, **kwargs).float()


class Validator(SupervisedEvaluator):
    """Gives ``dice`` in its metrics: the mean over regions and cases, on the network's grid."""

    def __init__(
        self, device: torch.device, val_data_loader: DataLoader, network: nn.Module, inferer: Inferer | None = None
    ) -> None:
        super().__init__(device, val_data_loader, network, prepare_batch=plain_batch, inferer=inferer, decollate=False)
        self._scores: list[float] = []
        self.add_event_handler(Events.STARTED, self._scores.clear)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._score)

    def _score(self) -> None:
        """Ignite's metrics would wait for the other processes, and only the first one validates."""
        output: Any = self.state.output
        predicted = to_levels(activate(output["pred"]))
        self._scores.append(float(dice(to_regions(predicted), to_regions(output["label"])).mean()))
        self.state.metrics["dice"] = fmean(self._scores)
