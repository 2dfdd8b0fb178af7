"""Brain extraction with the two networks of deepbet: the first finds the brain in a head, the second outlines it.

Only their weights are read from that package. Its code is not imported, since that needs LGPL libraries.
"""

import functools
from importlib import metadata

import numpy as np
import torch
from scipy import ndimage

from custom_components.cases.content import MAX_BRAIN_ML, MIN_BRAIN_ML
from custom_components.errors import CaseRefusedError
from custom_components.preparation.extra import require_extra
from custom_components.preparation.volume import Grid, Volume

#: The networks learnt from cubes of so many voxels, with this mean and deviation. The second saw the brain's box.
_FINDING_SIDE, _OUTLINING_SIDE, _MARGIN = 128, 256, 0.1
_MEAN, _DEVIATION = 0.449, 0.226
#: They saw only healthy brains, and can miss a tumour at the edge. A little dura does less harm than a lost tumour.
_THRESHOLD = 0.1
_MIN_AGREEMENT = 0.85  # Dice between the two networks; a clear head has 0.96


def brain_mask(head: Volume, rough: bool = False, name: str = "the image") -> np.ndarray:
    """The brain in a T1-weighted ``head``, on its grid. A ``rough`` mask takes a quarter of the time.

    Raises:
        CaseRefusedError: if the result is not plausibly a brain. The message calls the image by ``name``.
    """
    require_extra("skull-stripping")
    corners = head.grid.corners()
    grid = Grid.between(corners.min(axis=0), corners.max(axis=0), _FINDING_SIDE)
    window = np.percentile(head.voxels[::3, ::3, ::3], (0.5, 99.5))
    likely = _predict("bbox_model", head.coarse(1.8).linear(grid), window)
    found = Volume(_solid(likely.voxels > 0.5), likely.affine)
    _check_size(found, name)
    if not rough:
        low, high = np.percentile(found.points(), (0.02, 99.98), axis=0)
        grid = Grid.between(low - _MARGIN * (high - low), high + _MARGIN * (high - low), _OUTLINING_SIDE)
        likely = _predict("model", head.coarse(0.9).linear(grid), window)
        one, other = likely.linear(found.grid).voxels > 0.5, found.voxels
        if (dice := 2 * np.count_nonzero(one & other) / (one.sum() + other.sum())) < _MIN_AGREEMENT:
            raise CaseRefusedError(_failure(name, f"its two networks agree on only {dice:.0%} of the brain"))

    box = head.grid.box_around(likely.grid.corners())
    mask = np.zeros(head.voxels.shape, dtype=bool, order="F")
    mask[box] = _solid(likely.linear(head.grid.part(box)).voxels > (0.5 if rough else _THRESHOLD))
    _check_size(Volume(mask, head.affine), name)
    return mask


def _predict(name: str, cube: Volume, window: np.ndarray) -> Volume:
    values = torch.from_numpy(np.ascontiguousarray(cube.voxels)).clamp_(*window.tolist())
    values = (values - values.mean()) / values.std().clamp(min=1e-20) * _DEVIATION + _MEAN
    with torch.inference_mode():
        return Volume(_network(name)(values[None, None])[0, 1].numpy(), cube.affine)


@functools.cache
def _network(name: str) -> torch.nn.Module:
    path = metadata.distribution("deepbet").locate_file(f"data/models/{name}.pt")
    return torch.jit.load(str(path), map_location="cpu").eval().to(memory_format=torch.channels_last_3d)


def _solid(mask: np.ndarray) -> np.ndarray:
    """The largest connected part, with its holes filled."""
    parts, count = ndimage.label(mask)
    return filled(parts == 1 + np.bincount(parts[mask])[1:].argmax()) if count else mask


def filled(mask: np.ndarray) -> np.ndarray:
    """As ``binary_fill_holes``, which takes ten times as long."""
    parts, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return parts[1:-1, 1:-1, 1:-1] != parts[0, 0, 0]


def _check_size(mask: Volume, name: str) -> None:
    ml = np.count_nonzero(mask.voxels) * mask.grid.voxel_ml
    if not MIN_BRAIN_ML <= ml <= MAX_BRAIN_ML:
        raise CaseRefusedError(
            _failure(name, f"it found {ml:.0f} ml, and a brain has {MIN_BRAIN_ML} to {MAX_BRAIN_ML}")
        )


def _failure(name: str, cause: str) -> str:
    return (
        f"brain extraction failed on {name}: {cause}. Check that it shows the whole head, upright and with the right "
        "voxel size, or skull-strip it with another tool"
    )
