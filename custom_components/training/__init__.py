"""Losses, training data and engines."""

from custom_components.training.annotated import AnnotatedImage, place_annotations
from custom_components.training.batches import AugmentedBatch
from custom_components.training.engines import SourceTrainer, Validator
from custom_components.training.examples import Examples, example_loader
from custom_components.training.losses import ClassLoss, RegionLoss
from custom_components.training.mean_teacher import MeanTeacher
from custom_components.training.self_training import Learning, learn_site
from custom_components.training.slice_tuning import Tuned, learn_annotations
from custom_components.training.slices import SiteSlices

__all__ = [
    "AnnotatedImage",
    "AugmentedBatch",
    "ClassLoss",
    "Examples",
    "Learning",
    "MeanTeacher",
    "RegionLoss",
    "SiteSlices",
    "SourceTrainer",
    "Tuned",
    "Validator",
    "example_loader",
    "learn_annotations",
    "learn_site",
    "place_annotations",
]
