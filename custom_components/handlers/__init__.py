"""Ignite engines' attachments: results, resuming, progress."""

from custom_components.handlers.adaptation_results import AdaptationResults
from custom_components.handlers.adapted_bundle import AdaptedBundle
from custom_components.handlers.curves import Curves
from custom_components.handlers.evaluator import CaseEvaluator
from custom_components.handlers.progress import Progress
from custom_components.handlers.resume import Reseed, Resume
from custom_components.handlers.schedule import PolynomialDecay
from custom_components.handlers.segmentation_results import SegmentationResults
from custom_components.handlers.selection_results import SelectionResults, selector_for
from custom_components.handlers.training_results import TrainingResults

__all__ = [
    "AdaptationResults",
    "AdaptedBundle",
    "CaseEvaluator",
    "Curves",
    "PolynomialDecay",
    "Progress",
    "Reseed",
    "Resume",
    "SegmentationResults",
    "SelectionResults",
    "TrainingResults",
    "selector_for",
]
