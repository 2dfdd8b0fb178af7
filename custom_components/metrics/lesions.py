"""The lesion-wise scores of BraTS 2023, with the organisers' settings for glioma."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from custom_components.imaging.boxes import bounding_box
from custom_components.imaging.components import Component, components, joined
from custom_components.metrics.surfaces import area_hd95

_DILATIONS = 3
_IGNORED_MM3 = 50
_PENALTY_MM = 374.0


class LesionScores(NamedTuple):
    """Means over the true and the false lesions, as a fraction and in mm, and two counts."""

    lesion_dice: float
    lesion_hd95: float
    false_lesions: int
    missed_lesions: int


class _Lesion(NamedTuple):
    """A group of a mask's components, and the dilation that joins them. Both are in one box."""

    voxels: Component
    reach: Component
    counts: bool


def count_lesions(mask: np.ndarray, spacing: Sequence[float]) -> int:
    """As the organisers count a label's: parts that three dilations join are one, and it must exceed 50 mm³."""
    return sum(lesion.counts for lesion in _lesions(mask, spacing))


def score_lesions(predicted: np.ndarray, truth: np.ndarray, spacing: Sequence[float]) -> LesionScores:
    """Score one region's boolean masks, lesion by lesion.

    A true lesion is compared with all the predicted components that touch its dilation, and is missed if none does.
    A component that touches no lesion's is false, whatever its size. Each missed or false lesion scores a Dice of 0 and
    an HD95 of 374 mm. A true lesion of at most 50 mm³ is not scored, and nor is what touches it alone.
    """
    parts, matched = components(predicted), set()
    scores, missed = [], 0
    for lesion in _lesions(truth, spacing):
        touching = [n for n, part in enumerate(parts) if (lesion.reach.within(part.box) & part.mask).any()]
        matched.update(touching)
        if lesion.counts and touching:
            scores.append(_compare(joined([parts[n] for n in touching]), lesion.voxels, spacing))
        elif lesion.counts:
            missed += 1
    false = len(parts) - len(matched)
    scores += [(0.0, _PENALTY_MM)] * (false + missed)
    dice, hd95 = np.mean(scores, axis=0).tolist() if scores else (1.0, 0.0)
    return LesionScores(dice, hd95, false, missed)


def _lesions(mask: np.ndarray, spacing: Sequence[float]) -> list[_Lesion]:
    if not mask.any():
        return []
    box = bounding_box(mask)
    grown = padded = np.pad(np.ascontiguousarray(mask[box]), _DILATIONS)
    for _ in range(_DILATIONS):
        grown = _dilate(grown)
    lesions = []
    for local, reach in components(grown):
        shifts = (side.start - _DILATIONS for side in box)
        placed = tuple(slice(side.start + by, side.stop + by) for side, by in zip(local, shifts, strict=True))
        voxels = padded[local] & reach
        counts = np.count_nonzero(voxels) * prod(spacing) > _IGNORED_MM3
        lesions.append(_Lesion(Component(placed, voxels), Component(placed, reach), bool(counts)))
    return lesions


def _dilate(mask: np.ndarray) -> np.ndarray:
    """By the 18 neighbours that share a face or an edge, which are three squares."""
    along_x, along_y = _widen(mask, 0), _widen(mask, 1)
    return _widen(along_x, 1) | _widen(along_x | along_y, 2)


def _widen(mask: np.ndarray, axis: int) -> np.ndarray:
    wider = mask.copy()
    source, target = np.moveaxis(mask, axis, 0), np.moveaxis(wider, axis, 0)
    target[1:] |= source[:-1]
    target[:-1] |= source[1:]
    return wider


def _compare(match: Component, lesion: Component, spacing: Sequence[float]) -> tuple[float, float]:
    box = joined([match, lesion]).box
    found, wanted = match.within(box), lesion.within(box)
    dice = 2 * np.count_nonzero(found & wanted) / (np.count_nonzero(found) + np.count_nonzero(wanted))
    return float(dice), area_hd95(found, wanted, spacing)
