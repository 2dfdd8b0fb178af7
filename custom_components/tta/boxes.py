"""Parts of an image that a network takes as readily as the whole."""

import math
from collections.abc import Sequence
from typing import Any

import torch

#: An index into the last three axes of a tensor.
Box = tuple[Any, ...]
WHOLE: Box = (...,)
_TUMOUR_MARGIN_MM = 12


def side_near(wanted: float, size: int, at_least: bool = False) -> int:
    """A side of about ``wanted`` voxels, along an axis of ``size``, that can be halved as often as that axis can.

    It is never so short that a U-Net's deepest map has a single voxel.

    >>> side_near(80, 144), side_near(80, 160), side_near(80, 160, at_least=True), side_near(13, 28)
    (80, 64, 96, 28)
    """
    multiple = math.gcd(size, 64)
    count = max(wanted, 32, min(2 * multiple, 64)) / multiple
    return min(size, multiple * (math.ceil(count) if at_least else round(count)))


def box_at(centre: Sequence[int], sides: Sequence[int], shape: Sequence[int]) -> Box:
    """The box of ``sides`` around ``centre``, moved as far as needed to lie within ``shape``."""
    starts = [min(max(at - side // 2, 0), size - side) for at, side, size in zip(centre, sides, shape, strict=True)]
    return (..., *(slice(start, start + side) for start, side in zip(starts, sides, strict=True)))


def with_context(sides: Sequence[int], network: Any, shape: Sequence[int]) -> list[int]:
    """``sides``, made as large as a ``network`` that has a ``context`` needs them in an image of ``shape``."""
    return list(map(max, sides, network.context(shape))) if hasattr(network, "context") else list(sides)


def tumour_box(tumour: torch.Tensor, voxel_mm: float, network: Any = None) -> Box:
    """A box around all of ``tumour`` (X, Y, Z), with a margin and the ``network``'s context.

    Without a tumour it is the whole image.
    """
    centre, sides = [], []
    for axis, size in enumerate(tumour.shape):
        found = tumour.any(dim=[other for other in range(3) if other != axis]).nonzero()[:, 0].tolist() or [0, size - 1]
        centre.append((found[0] + found[-1] + 1) // 2)
        sides.append(side_near(found[-1] + 1 - found[0] + 2 * _TUMOUR_MARGIN_MM / voxel_mm, size, at_least=True))
    return box_at(centre, with_context(sides, network, tumour.shape), tumour.shape)
