"""The connected parts of a mask."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from custom_components.imaging.boxes import Box

_TOUCHING = np.ones((3, 3, 3), dtype=bool)


class Component(NamedTuple):
    """Some voxels of a volume: a ``box`` around them, and which of that box's voxels they are."""

    box: Box
    mask: np.ndarray

    def within(self, box: Box) -> np.ndarray:
        """Which voxels of another box of the volume belong to it."""
        result = np.zeros([side.stop - side.start for side in box], dtype=bool)
        shared = [slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(self.box, box, strict=True)]
        if all(side.start < side.stop for side in shared):
            result[_relative(shared, box)] = self.mask[_relative(shared, self.box)]
        return result


def components(mask: np.ndarray) -> list[Component]:
    """The 26-connected components of a boolean volume."""
    found = []
    for block in _blocks(mask, tuple(slice(0, size) for size in mask.shape)):
        labels, count = ndimage.label(mask[block], _TOUCHING)
        if count == 1:
            found.append(Component(block, mask[block].copy()))
            continue
        for number, box in enumerate(ndimage.find_objects(labels), start=1):
            placed = tuple(_moved(side, by.start) for side, by in zip(box, block, strict=True))
            found.append(Component(placed, labels[box] == number))
    return found


def joined(parts: Sequence[Component]) -> Component:
    """All their voxels, in the box around them."""
    sides = zip(*(part.box for part in parts), strict=True)
    box = tuple(slice(min(side.start for side in axis), max(side.stop for side in axis)) for axis in sides)
    mask = np.zeros([side.stop - side.start for side in box], dtype=bool)
    for part in parts:
        mask[_relative(part.box, box)] |= part.mask
    return Component(box, mask)


def _blocks(mask: np.ndarray, box: Box) -> Iterator[Box]:
    """Tight boxes that empty planes separate. Labelling those is much quicker than labelling the space between them."""
    plane = np.asarray(mask[box].any(axis=0))
    profiles = map(np.asarray, (mask[box].any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)))
    runs = [_runs(profile, side.start) for side, profile in zip(box, profiles, strict=True)]
    if not runs[0]:
        return
    axis = max(range(3), key=lambda axis: len(runs[axis]))
    tight = [slice(along[0].start, along[-1].stop) for along in runs]
    if len(runs[axis]) == 1:
        yield tuple(tight)
        return
    for run in runs[axis]:
        yield from _blocks(mask, (*tight[:axis], run, *tight[axis + 1 :]))


def _runs(profile: np.ndarray, start: int) -> list[slice]:
    edges = start + np.flatnonzero(np.diff(profile, prepend=False, append=False))
    return [slice(*ends) for ends in edges.reshape(-1, 2).tolist()]


def _moved(side: slice, by: int) -> slice:
    return slice(side.start + by, side.stop + by)


def _relative(box: Box | list[slice], outer: Box) -> Box:
    return tuple(_moved(side, -around.start) for side, around in zip(box, outer, strict=True))
