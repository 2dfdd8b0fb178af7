"""Annotated slices on a 3-D network's grid."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from custom_components.cases import Scan
from custom_components.regions import to_levels, to_regions


class AnnotatedImage(NamedTuple):
    """A case on the network's grid.

    Attributes:
        image: (4, X, Y, Z).
        levels: (X, Y, Z); they count only where ``known``.
        known: (X, Y, Z), true on the annotated voxels.
    """

    image: torch.Tensor
    levels: torch.Tensor
    known: torch.Tensor


@torch.inference_mode(False)
@torch.enable_grad()
def place_annotations(
    image: torch.Tensor, scan: Scan, placement: Any, planes: Mapping[int, np.ndarray]
) -> AnnotatedImage:
    """Take a case's annotated slices onto the grid of its ``image``. Slices that miss the brain's box are left out.

    A slice becomes the voxels of the grid that it fills most: several layers on a finer grid, and one or two on a
    coarser one.

    Args:
        placement: any whose ``back`` interpolates. Its transpose is the way there, whatever the grid's axes.
        planes: whole slices of levels in standard axes, by their index in the file, as in ``Annotations.levels``.
    """
    shape = image.shape[1:]
    levels, known = torch.zeros(shape, dtype=torch.uint8), torch.zeros(shape, dtype=torch.bool)
    origin = torch.zeros(1, *shape, requires_grad=True)
    in_box = placement.back(origin)

    def to_grid(values: torch.Tensor, rows: int | slice) -> torch.Tensor:
        volume = torch.zeros_like(in_box)
        volume[0, :, :, rows] = values
        return torch.autograd.grad(in_box, origin, volume, retain_graph=True)[0][0]

    total = to_grid(torch.ones(()), slice(None)).clamp(min=1e-6)
    for index, plane in sorted(planes.items()):
        row = scan.geometry.axial_index(index) - scan.box[2].start
        if not 0 <= row < in_box.shape[3]:
            continue
        coverage = to_grid(torch.ones(()), row)
        share = coverage / total
        filled = share > 0.501 * share.max()
        regions = to_regions(torch.from_numpy(plane[scan.box[:2]].copy())[None, None])[0]
        majority = torch.stack([to_grid(region, row)[filled] for region in regions]) / coverage[filled]
        levels[filled] = to_levels(majority[None] + 1e-3)[0, 0]
        known |= filled
    return AnnotatedImage(image, levels, known)
