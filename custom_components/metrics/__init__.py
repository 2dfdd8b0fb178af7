"""Scores against labels, and an estimate without them."""

from custom_components.metrics.overlap import dice, reliability
from custom_components.metrics.scores import Scores, score_regions

__all__ = ["Scores", "dice", "reliability", "score_regions"]
