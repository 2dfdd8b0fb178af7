"""Boxes in volumes."""

import numpy as np

Box = tuple[slice, ...]


def bounding_box(mask: np.ndarray) -> Box:
    """The smallest box around a 3-D mask that is not empty."""
    plane = np.asarray(mask.any(axis=2))
    found = [np.flatnonzero(profile) for profile in (plane.any(axis=1), plane.any(axis=0), mask.any(axis=(0, 1)))]
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in found)
