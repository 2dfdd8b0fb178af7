"""Losses, training data and engines."""

from custom_components.training.batches import AugmentedBatch
from custom_components.training.engines import SourceTrainer, Validator
from custom_components.training.examples import Examples, example_loader
from custom_components.training.losses import ClassLoss, RegionLoss
from custom_components.training.mean_teacher import MeanTeacher
from custom_components.training.slices import SiteSlices

__all__ = [
    "AugmentedBatch",
    "ClassLoss",
    "Examples",
    "MeanTeacher",
    "RegionLoss",
    "SiteSlices",
    "SourceTrainer",
    "Validator",
    "example_loader",
]
