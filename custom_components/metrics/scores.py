"""Dice, HD95, sensitivity and precision of the three regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from custom_components.imaging.boxes import bounding_box
from custom_components.regions import REGIONS


class Scores(NamedTuple):
    """Fractions between 0 and 1, and ``hd95`` in mm."""

    dice: float
    hd95: float
    sensitivity: float
    precision: float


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
    if not found and not wanted:
        return Scores(1.0, 0.0, 1.0, 1.0)
    if not found or not wanted:
        return Scores(0.0, diagonal, 0.0, 0.0)
    return Scores(2 * hits / (found + wanted), hd95(predicted, truth, spacing), hits / wanted, hits / found)


def hd95(first: np.ndarray, second: np.ndarray, spacing: Sequence[float]) -> float:
    """The larger of the two directed 95th percentiles of the distances between the masks' surface voxels."""
    ours, theirs = _surface(first) * spacing, _surface(second) * spacing
    trees = (KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False) for points in (theirs, ours))
    directed = (tree.query(points)[0] for tree, points in zip(trees, (ours, theirs), strict=True))
    return float(max(np.percentile(distances, 95) for distances in directed))


def _surface(mask: np.ndarray) -> np.ndarray:
    """The indices of the voxels that have one of their six neighbours outside the mask."""
    padded = np.pad(mask, 1)
    inner = padded[:-2, 1:-1, 1:-1] & padded[2:, 1:-1, 1:-1]
    inner &= padded[1:-1, :-2, 1:-1] & padded[1:-1, 2:, 1:-1]
    inner &= padded[1:-1, 1:-1, :-2] & padded[1:-1, 1:-1, 2:]
    return np.column_stack(np.unravel_index(np.flatnonzero(mask & ~inner), mask.shape))
