"""The scores of the three regions: over all voxels, and lesion by lesion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from custom_components.imaging.boxes import bounding_box
from custom_components.metrics.lesions import score_lesions
from custom_components.metrics.surfaces import hd95
from custom_components.regions import REGIONS


class Scores(NamedTuple):
    """Fractions between 0 and 1, distances in mm, and counts. ``score_lesions`` defines the last four."""

    dice: float
    hd95: float
    sensitivity: float
    precision: float
    lesion_dice: float
    lesion_hd95: float
    false_lesions: int
    missed_lesions: int


def score_regions(predicted: np.ndarray, truth: np.ndarray, spacing: Sequence[float]) -> dict[str, Scores]:
    """Score two maps of levels that cover one whole grid.

    A region that is empty in both is perfect. Empty in one, it scores 0, and its HD95 is the grid's diagonal.
    """
    diagonal = float(np.linalg.norm(np.multiply(truth.shape, spacing)))
    either = (predicted | truth) > 0
    if either.any():
        box = bounding_box(either)
        predicted, truth = np.ascontiguousarray(predicted[box]), np.ascontiguousarray(truth[box])
    return {name: _score(predicted >= level, truth >= level, spacing, diagonal) for name, level in REGIONS.items()}


def _score(predicted: np.ndarray, truth: np.ndarray, spacing: Sequence[float], diagonal: float) -> Scores:
    found, wanted, hits = (int(np.count_nonzero(mask)) for mask in (predicted, truth, predicted & truth))
    by_lesion = score_lesions(predicted, truth, spacing)
    if not found and not wanted:
        return Scores(1.0, 0.0, 1.0, 1.0, *by_lesion)
    if not found or not wanted:
        return Scores(0.0, diagonal, 0.0, 0.0, *by_lesion)
    distance = hd95(predicted, truth, spacing)
    return Scores(2 * hits / (found + wanted), distance, hits / wanted, hits / found, *by_lesion)
