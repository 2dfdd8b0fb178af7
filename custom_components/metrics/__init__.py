"""Scores against labels, and an estimate without them."""

from custom_components.metrics.collapse import find_collapse
from custom_components.metrics.confidence import Reliability, estimate_reliability, uncertainty_map
from custom_components.metrics.lesions import count_lesions
from custom_components.metrics.overlap import dice
from custom_components.metrics.scores import Scores, score_regions
from custom_components.metrics.verdict import Verdict, judge

__all__ = [
    "Reliability",
    "Scores",
    "Verdict",
    "count_lesions",
    "dice",
    "estimate_reliability",
    "find_collapse",
    "judge",
    "score_regions",
    "uncertainty_map",
]
