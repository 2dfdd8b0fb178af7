"""Moving a label along with the raw sequence that it was drawn on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from custom_components.cases import Case, Geometry, read_label
from custom_components.cases.geometry import ROUNDING_VOXELS
from custom_components.cases.nifti import open_nifti
from custom_components.preparation.volume import Grid, Volume

LABEL_SCHEME = "brats2023"  # of the labels that preparation writes
#: Another sequence takes the label from the reference only if it then fits the images so many times better.
_CLEARLY_BETTER = 1.1


def place_label(
    case: Case, transforms: Mapping[str, np.ndarray], grid: Grid, images: Sequence[Volume], drawn_on: str | None = None
) -> np.ndarray:
    """The levels of a raw ``case``'s label on the prepared ``grid``.

    The label belongs to the sequence whose grid it has. If several have that grid but lay apart, it belongs to the one
    with which it best follows the prepared ``images``.
    """
    assert case.label is not None
    own = Geometry.of(open_nifti(case.label))
    grids = {name: Geometry.of(open_nifti(source.path)) for name, source in case.images.items()}
    owners = [drawn_on] if drawn_on else [name for name in grids if grids[name].matches(own, ROUNDING_VOXELS)]
    if not owners:  # cropped or resampled, so it is placed by its header, like the label of any case
        reference = next(one for one in grids.values() if np.allclose(one.affine, grid.affine))
        return read_label(replace(case, preparer=None), reference)
    label = Volume(read_label(replace(case, preparer=None), own), own.affine)
    if not label.voxels.any():
        return np.zeros(grid.shape, dtype=np.uint8)
    label = label.cropped(label.voxels != 0, margin_mm=8)
    moved = {name: label.moved(np.linalg.inv(transforms[name])) for name in owners}
    fits = {name: _fit(one, images) for name, one in moved.items()} if len(owners) > 1 else {owners[0]: 1.0}
    for name in owners:
        if np.array_equal(transforms[name], np.eye(4)):
            fits[name] *= _CLEARLY_BETTER
    return resample_levels(moved[max(fits, key=fits.__getitem__)], grid)


def resample_levels(label: Volume, grid: Grid) -> np.ndarray:
    """Each nested region is interpolated by itself, which leaves no steps and keeps its volume."""
    levels = np.zeros(grid.shape, dtype=np.uint8, order="F")
    box = grid.box_around(label.grid.corners())
    if all(side.start < side.stop for side in box):
        for level in (1, 2, 3):
            levels[box] += Volume(label.voxels >= level, label.affine).linear(grid.part(box)).voxels >= 0.5
    return levels


def _fit(label: Volume, images: Sequence[Volume]) -> float:
    """The shares of the images' variance, in and around the tumour, that the levels explain, summed."""
    near = ndimage.maximum_filter(label.voxels != 0, np.rint(12 / label.grid.spacing).clip(3).astype(int))
    levels, total = label.voxels[near], 0.0
    for image in images:
        values = image.linear(label.grid).voxels[near].astype(np.float64)
        means = np.bincount(levels, values) / np.bincount(levels).clip(min=1)
        total += means[levels].var() / max(values.var(), 1e-30)
    return total
