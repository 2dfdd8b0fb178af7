"""UGCS, uncertainty-guided core-set selection: greedy picks that are both uncertain and unlike each other."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_LOOKAHEAD = 48


class Pick(NamedTuple):
    """A candidate's row, and its distance to the nearest slice chosen before it (None if there was none)."""

    row: int
    distance: float | None


def ugcs(
    features: Tensor,
    scores: Tensor,
    count: int,
    chosen: Tensor | None = None,
    alpha: float = 0.5,
    rescale_scores: bool = True,
) -> list[Pick]:
    """Pick ``count`` candidates, each time the one with the largest ``α·distance + (1 − α)·score``.

    The distance is Euclidean, to the nearest chosen slice. Both terms are scaled to [0, 1] by min–max over the
    remaining candidates. With nothing chosen yet, the highest score goes first. Ties go to the earlier row.

    A pick needs its distance to every candidate. One such row at a time would read all the features for each pick,
    so the rows of the current front-runners, most of which are picked soon after, share one matrix product.

    Args:
        features: (M, F).
        scores: (M,).
        count: at most M.
        chosen: (L, F), the features of the slices chosen in earlier rounds.
        alpha: α.
        rescale_scores: False scales the scores once, at the start, as the authors' release does.
    """
    distances = _Distances(features)
    nearest = np.full(len(features), np.inf)
    if chosen is not None and len(chosen):
        for block in chosen.split(256):
            nearest = np.minimum(nearest, distances.to(block).min(axis=0))
    raw_scores = scores.double().numpy()
    scaled_once = _min_max(raw_scores)
    remaining = np.arange(len(features))
    ready: dict[int, np.ndarray] = {}
    picks = []
    for _ in range(count):
        priority = _min_max(raw_scores[remaining]) if rescale_scores else scaled_once[remaining]
        is_first = np.isinf(nearest[0])
        if not is_first:
            priority = alpha * _min_max(nearest[remaining]) + (1 - alpha) * priority
        row = int(remaining[priority.argmax()])
        if row not in ready:
            leaders = remaining[np.argsort(-priority, kind="stable")[: 4 * _LOOKAHEAD]].tolist()
            ready = {leader: ready[leader] for leader in leaders if leader in ready}
            missing = [leader for leader in leaders if leader not in ready][:_LOOKAHEAD]
            ready.update(zip(missing, map(np.copy, distances.to(features[missing])), strict=True))
        picks.append(Pick(row, None if is_first else float(nearest[row])))
        nearest = np.minimum(nearest, ready.pop(row))
        remaining = remaining[remaining != row]
    return picks


def _min_max(values: np.ndarray) -> np.ndarray:
    """Scale to [0, 1]; equal values all become 0."""
    low, high = values.min(), values.max()
    return (values - low) / (high - low or 1.0)


class _Distances:
    """Distances to fixed points by ``‖a − b‖² = ‖a‖² + ‖b‖² − 2·a·b``.

    That difference cancels for near neighbours, so it is taken in float64, and its rounding noise is then removed:
    min–max scaling would otherwise magnify the noise and let it break ties.
    """

    def __init__(self, points: Tensor) -> None:
        self.points = points.double()
        self.squares = torch.linalg.vector_norm(self.points, dim=1).square()

    def to(self, others: Tensor) -> np.ndarray:
        """(B, F) → (B, M)."""
        others = others.double()
        squares = others.square().sum(dim=1, keepdim=True) + self.squares
        squared = torch.addmm(squares, others, self.points.T, alpha=-2)
        return squared.masked_fill_(squared < 1e-13 * squares, 0).sqrt_().float().numpy()
