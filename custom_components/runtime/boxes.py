"""Covering the marked voxels of a volume with a few boxes."""

import math

import numpy as np

Box = tuple[slice, ...]


def cover(marked: np.ndarray, margin: int, overhead: int, largest: float = math.inf) -> list[Box]:
    """Disjoint boxes that hold every marked voxel, found by halving for as long as that lowers the cost.

    A box costs its volume with a ``margin`` all round, plus ``overhead``. None has over ``largest`` voxels.

    >>> cover(np.array([0, 1, 1, 0, 0, 0, 0, 0, 0, 1], bool), margin=1, overhead=1)
    [(slice(1, 3, None),), (slice(9, 10, None),)]
    """
    return _cheapest(marked, tuple(slice(0, side) for side in marked.shape), margin, overhead, largest)[1]


def widen(box: Box, margin: int, shape: tuple[int, ...]) -> Box:
    """The box with a margin, as far as the volume reaches."""
    return tuple(
        slice(max(side.start - margin, 0), min(side.stop + margin, size)) for side, size in zip(box, shape, strict=True)
    )


def _cheapest(marked: np.ndarray, within: Box, margin: int, overhead: int, largest: float) -> tuple[int, list[Box]]:
    if (box := _tighten(marked, within)) is None:
        return 0, []
    cost = math.prod(side.stop - side.start for side in widen(box, margin, marked.shape)) + overhead
    axis = max(range(len(box)), key=lambda axis: box[axis].stop - box[axis].start)
    start, stop = box[axis].start, box[axis].stop
    fits = marked[box].size <= largest
    if (fits and cost <= 2 * overhead) or stop - start == 1:
        return cost, [box]
    middle = (start + stop) // 2
    (first_cost, first), (second_cost, second) = (
        _cheapest(marked, (*box[:axis], half, *box[axis + 1 :]), margin, overhead, largest)
        for half in (slice(start, middle), slice(middle, stop))
    )
    if fits and cost <= first_cost + second_cost:
        return cost, [box]
    return first_cost + second_cost, first + second


def _tighten(marked: np.ndarray, within: Box) -> Box | None:
    part, box = marked[within], []
    for side in within:
        used = np.flatnonzero(part.reshape(len(part), -1).any(axis=1))
        if not len(used):
            return None
        box.append(slice(side.start + int(used[0]), side.start + int(used[-1]) + 1))
        part = np.asarray(part.any(axis=0))
    return tuple(box)
