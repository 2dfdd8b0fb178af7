"""Supervised training, of a 3-D or a 2-D network, from labelled cases to a bundle."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.inferers import Inferer, SimpleInferer
from torch import nn

from custom_components.arguments import Count, Fraction, Location, Natural, Weight, checked
from custom_components.models.model import Model
from custom_components.networks import AxialInferer
from custom_components.sites import RunFolder, TrainingCohort
from custom_components.training import AugmentedBatch, Examples, SourceTrainer, Validator, example_loader
from custom_components.training.curves import Curves
from custom_components.training.schedule import PolynomialDecay
from custom_components.workflows.progress import Progress
from custom_components.workflows.resume import Reseed, Resume
from custom_components.workflows.training_results import TrainingResults


@checked
def source_trainer(
    bundle_root: Location,
    model: Model,
    cohort: TrainingCohort,
    output: RunFolder,
    dataset: Examples,
    augmentation: AugmentedBatch,
    optimizer: torch.optim.Optimizer,
    loss: Callable[..., torch.Tensor],
    max_epochs: Count,
    batch_size: Count = 2,
    warm_up: Fraction = 0.0,
    val_interval: Count = 10,
    max_gradient_norm: Weight | None = None,
    averaged_batches: Natural = 0,
    amp: bool = True,
    num_workers: Natural = 0,
    seed: Natural = 0,
    network: nn.Module | None = None,
    inferer: Inferer | None = None,
    train_handlers: Sequence[Any] = (),
) -> SourceTrainer:
    """An engine whose run trains ``model``, resumes if it was interrupted, and writes a bundle into ``output``.

    Args:
        bundle_root: the bundle whose configs the new one takes.
        cohort: its validation cases are read as ``dataset``'s are.
        dataset: the training cases.
        warm_up: the share of the run over which the learning rate rises.
        max_gradient_norm: longer gradients are scaled down to this.
        averaged_batches: at the end, batch norm's statistics become the mean over this many batches.
        network: what the engine calls, if not ``model.network``: its wrapper for several processes.
        train_handlers: further handlers, such as MONAI's. They run before each epoch's checkpoint is written.
    """
    device = next(model.network.parameters()).device
    validation = Examples(cohort.validation, dataset.transform, dataset.cache_gb)
    whole_volumes = AxialInferer() if model.spatial_dims == 2 else SimpleInferer()
    validator = Validator(device, example_loader(validation, num_workers=num_workers), model.network, whole_volumes)
    curves = Curves(output, validator, val_interval)
    handlers = [
        curves,
        Reseed(seed),
        PolynomialDecay(optimizer, warm_up=warm_up),
        *train_handlers,
        Resume(output, {"network": model.network, "optimizer": optimizer, "curves": curves}),
        Progress("training", "step"),
        TrainingResults(
            output,
            bundle_root,
            model,
            cohort,
            curves,
            dataset,
            validation,
            augmentation.sequence_dropout,
            averaged_batches,
        ),
    ]
    return SourceTrainer(
        device,
        max_epochs,
        example_loader(dataset, batch_size, seed, num_workers),
        model.network if network is None else network,
        optimizer,
        loss,
        augmentation,
        inferer or SimpleInferer(),
        handlers,
        amp,
        max_gradient_norm=max_gradient_norm,
    )
