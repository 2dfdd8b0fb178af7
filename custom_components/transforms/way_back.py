"""Finding out, from the voxels themselves, where a transform has put an image.

MONAI's spatial transforms update the affine. ``Transposed``, ``Lambdad`` and a bundle's own code may move voxels
without doing so. What the affine claims is therefore checked, by correlating ranks, which any change of contrast keeps.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import ndimage, stats

from custom_components.errors import CaseRefusedError

_SAMPLES = 4000
#: Above the first, the images are the same but for contrast. Below the second, they do not show the same.
_SAME, _ALIKE = 0.999, 0.8
_TOLERANCE = 0.01


def find_mapping(before: np.ndarray, after: np.ndarray, claimed: np.ndarray) -> np.ndarray:
    """The matrix that takes indices of ``before`` (C, X, Y, Z) to those of ``after``.

    It is ``claimed``, to within half a voxel, or else an exchange or reversal of axes.

    Raises:
        CaseRefusedError: with the reason, if neither fits.
    """
    points = _points(after)
    values = after[:, *points.T]

    def fit(mapping: np.ndarray, rows: np.ndarray | slice = slice(None), shift: np.ndarray | float = 0) -> np.ndarray:
        """The correlation of each channel after with each before."""
        inverse = np.linalg.inv(mapping)
        places = points[rows] @ inverse[:3, :3].T + inverse[:3, 3] + shift
        return np.maximum(*(_correlations(values[:, rows], _sample(before, places, order)) for order in (0, 1)))

    if (found := fit(claimed)).diagonal().min() > _SAME:
        return claimed
    rounded_down = claimed.copy()  # Resizing by torch's "nearest" is half a voxel off what MONAI records.
    rounded_down[:3, 3] += 0.499 * ~np.isclose(np.abs(claimed[:3, :3]).max(axis=1), 1)
    others = [rounded_down, *_turns(before.shape[1:], after.shape[1:])]
    score, mapping = max(((fit(other).diagonal().mean(), other) for other in others), key=lambda pair: pair[0])
    if score > found.diagonal().mean() + _TOLERANCE:
        found = fit(mapping)
    else:
        mapping = claimed
    if (found.max(axis=1) > np.maximum(found.diagonal() + _TOLERANCE, _ALIKE)).any():
        raise CaseRefusedError("it changes the order of the sequences")
    if found.diagonal().mean() < _ALIKE:
        raise CaseRefusedError("its result does not match its input where the affine says that it should")

    # A shift fits better wherever the error is over half of it. Resampling gets more room.
    steps = np.abs(np.linalg.inv(mapping)[:3, :3]).max(axis=1)
    shifts = np.diag(np.where(np.isclose(steps, 1), 1, 2 * steps.clip(min=1)))
    octants = (points > np.median(points, axis=0)) @ [1, 2, 4]
    for rows in (octants == octant for octant in np.unique(octants)):
        shifted = max(fit(mapping, rows, shift).diagonal().mean() for shift in (*shifts, *-shifts))
        if shifted > fit(mapping, rows).diagonal().mean() + _TOLERANCE:
            raise CaseRefusedError("it moves or bends the image without recording that in the affine")
    return mapping


def _points(image: np.ndarray) -> np.ndarray:
    """Indices of voxels that differ from the background, which is the commonest value."""
    points = np.random.default_rng(0).integers(image.shape[1:], size=(20 * _SAMPLES, 3))
    values = image[0][*points.T]
    inside = points[values != stats.mode(values).mode][:_SAMPLES]
    if len(inside) < 100:
        raise CaseRefusedError("it leaves the image blank")
    return inside


def _sample(image: np.ndarray, places: np.ndarray, order: int) -> np.ndarray:
    return np.stack([ndimage.map_coordinates(volume, places.T, order=order, mode="nearest") for volume in image])


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    ranks = [stats.rankdata(values, axis=1) - (values.shape[1] + 1) / 2 for values in (first, second)]
    first, second = (part / np.linalg.norm(part, axis=1, keepdims=True).clip(min=1e-9) for part in ranks)
    return np.abs(first @ second.T)


def _turns(shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Every exchange and reversal of axes that gives ``new_shape``."""
    for axes, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        if tuple(shape[axis] for axis in axes) == new_shape:
            mapping = np.diag([0.0, 0, 0, 1])
            mapping[range(3), axes] = signs
            mapping[:3, 3] = [size - 1 if sign < 0 else 0 for size, sign in zip(new_shape, signs, strict=True)]
            yield mapping
