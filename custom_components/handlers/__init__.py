"""The Ignite engine and handlers that a config can wire by hand. ``workflows`` assembles the same parts in Python."""

from custom_components.training.curves import Curves
from custom_components.training.schedule import PolynomialDecay
from custom_components.workflows.adapt import AdaptationResults
from custom_components.workflows.adapted_bundle import AdaptedBundle
from custom_components.workflows.evaluator import CaseEvaluator
from custom_components.workflows.progress import Progress
from custom_components.workflows.resume import Reseed, Resume
from custom_components.workflows.segment import SegmentationResults
from custom_components.workflows.select import SelectionResults, selector_for
from custom_components.workflows.training_results import TrainingResults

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
