"""Losses, training data and engines."""

from custom_components.training.batches import AugmentedBatch
from custom_components.training.engines import SourceTrainer, Validator
from custom_components.training.examples import Examples, example_loader
from custom_components.training.losses import ClassLoss, RegionLoss

__all__ = ["AugmentedBatch", "ClassLoss", "Examples", "RegionLoss", "SourceTrainer", "Validator", "example_loader"]
