"""MONAI's supervised engines, set up for this project's batches."""

import functools
import itertools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.inferers import Inferer, SimpleInferer
from monai.networks.nets import DynUNet
from torch import nn
from torch.optim.swa_utils import update_bn
from torch.utils.data import DataLoader

from custom_components import distributed, runtime
from custom_components.arguments import Count, Weight, checked
from custom_components.metrics import dice
from custom_components.regions import activate, to_levels, to_regions
from custom_components.training.batches import BatchesAhead, plain_batch
from custom_components.training.losses import supervised_loss


class SourceTrainer(SupervisedTrainer):
    """Supervised training. A network that gives coarser outputs too is trained with deep supervision.

    Args:
        amp: mixed precision: what ``runtime.precision`` chooses, and float16 on a GPU without bfloat16.
        amp_on_cpu: false keeps a CPU in float32.
        max_gradient_norm: longer gradients are scaled down to this.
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
        amp_on_cpu: bool = True,
        max_gradient_norm: Weight | None = None,
    ) -> None:
        self.replica = runtime.channels_last(distributed.replica(network))
        is_mixed = amp and (amp_on_cpu or device.type != "cpu")
        dtype = runtime.training_dtype(device) if is_mixed else torch.float32
        self.batches: Any = BatchesAhead(train_data_loader, prepare_batch, device)
        super().__init__(
            device,
            max_epochs,
            self.batches,
            network,
            optimizer,
            functools.partial(supervised_loss, loss_function),
            prepare_batch=lambda batch, *_, **__: batch,
            inferer=_TrainingPass(inferer, self.replica, dtype),
            train_handlers=train_handlers,
            amp=dtype == torch.float16,  # scales the loss
            decollate=False,
            optim_set_to_none=True,
        )
        self.add_event_handler(Events.EPOCH_STARTED, lambda: setattr(self.batches, "epoch", self.state.epoch))
        if max_gradient_norm:
            self.max_gradient_norm = max_gradient_norm
            optimizer.register_step_pre_hook(self._clip)

    def average_statistics(self, count: int) -> None:
        """Replace batch norm's running statistics by their mean over ``count`` further batches."""
        batches = itertools.islice(self.batches.restart(self.state.epoch + 1), count)
        update_bn(batches, _WithInferer(self.inferer, self.replica))

    def _clip(self, *_: Any) -> None:
        nn.utils.clip_grad_norm_(self.replica.parameters(), self.max_gradient_norm)


class _TrainingPass(Inferer):
    """Only the forward pass is cast: augmentation and the loss stay in float32."""

    def __init__(self, inferer: Inferer, replica: nn.Module, dtype: torch.dtype | None) -> None:
        self.inferer, self.replica, self.dtype = inferer, replica, dtype

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with runtime.autocast(inputs, self.dtype):
            output = self.inferer(inputs, network, *args, **kwargs)
        if isinstance(output, list | tuple):
            return [part.float() for part in output if part is not None]
        if isinstance(self.replica, DynUNet) and output.ndim > inputs.ndim:  # It stacks its heads, enlarged.
            return [part.float() for part in (output[:, 0], *self.replica.heads)]
        return output.float()


class Validator(SupervisedEvaluator):
    """Gives ``dice`` in its metrics: the mean over regions and cases, on the network's grid."""

    def __init__(
        self, device: torch.device, val_data_loader: DataLoader, network: nn.Module, inferer: Inferer | None = None
    ) -> None:
        super().__init__(
            device,
            val_data_loader,
            network,
            prepare_batch=plain_batch,
            inferer=_Inference(inferer or SimpleInferer()),
            decollate=False,
        )
        self._scores: list[float] = []
        self.add_event_handler(Events.STARTED, self._scores.clear)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._score)

    def _score(self) -> None:
        """Ignite's metrics would wait for the other processes, and only the first one validates."""
        output: Any = self.state.output
        predicted = to_levels(activate(output["pred"]))
        self._scores.append(float(dice(to_regions(predicted), to_regions(output["label"])).mean()))
        self.state.metrics["dice"] = fmean(self._scores)


class _Inference(Inferer):
    def __init__(self, inferer: Inferer) -> None:
        self.inferer = inferer

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.inferer(inputs, functools.partial(runtime.forward, network))


class _WithInferer(nn.Module):
    """A network that runs through an inferer, so that the inferer's precision covers it but not the augmentation."""

    def __init__(self, inferer: Inferer, network: nn.Module) -> None:
        super().__init__()
        self.inferer, self.network = inferer, network

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.inferer(images, self.network)
