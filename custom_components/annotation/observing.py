"""Showing a scan's own axial slices to a selector."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from custom_components.cases import Scan
from custom_components.regions import REGIONS, activate, level_probabilities
from custom_components.selection import Selector, Summary
from custom_components.transforms.grid import Placed

#: The side that a volume's features are sampled at, in each slice.
_FEATURE_SIDES = {"deepest": 8, "finest": 64}


def observe_scan(selector: Selector, name: str, scan: Scan, image: Tensor, maps: Mapping[str, Any]) -> Summary:
    """For a 2-D model, on its own grid. ``maps`` is a ``FeatureInferer``'s output for ``image``, without the batch."""
    brain = image.bool().any(dim=0).movedim(2, 0)
    rows = brain.any(dim=(1, 2)).nonzero()[:, 0].tolist()
    probabilities = _of_levels(activate(maps["logits"].movedim(3, 0)[rows]))
    features = maps[selector.features][rows] if selector.features else None
    return selector.observe(name, _file_indices(scan, rows), probabilities, features, brain[rows])


def observe_volume(
    selector: Selector,
    name: str,
    scan: Scan,
    placement: Placed,
    logits: Tensor,
    features: Tensor | None = None,
    view: tuple[Tensor, Placed] | None = None,
) -> Summary:
    """For any model, on any grid.

    Args:
        logits: (K, X, Y, Z) on the network's grid.
        features: (D, x, y, z) over the same field, as ``volume_features`` gives them. Only a selector whose
            ``features`` is not None needs them.
        view: the image that the features are of, and its placement, if that is another grid's.
    """
    if features is not None and selector.features:
        field, placed = view or (logits, placement)
        features = _slice_features(features, field.shape[1:], placed, _FEATURE_SIDES[selector.features])
    return observe_probabilities(selector, name, scan, placement.back(activate(logits[None]))[0], features)


def observe_probabilities(
    selector: Selector, name: str, scan: Scan, probabilities: Tensor, features: Tensor | None = None
) -> Summary:
    """From region or level probabilities (K, X, Y, Z) in the scan's box, and any features (Z, D, h, w)."""
    brain = scan.brain.movedim(2, 0)
    rows = brain.any(dim=(1, 2)).nonzero()[:, 0].tolist()
    slices, brain = probabilities.movedim(3, 0)[rows], brain[rows]
    sides = zip(brain.shape[1:], scan.geometry.spacing, strict=False)
    size = [max(1, round(side * spacing / selector.spacing)) for side, spacing in sides]
    if size != list(brain.shape[1:]):
        slices = interpolate(slices, size, mode="bilinear")
        brain = interpolate(brain[:, None].float(), size, mode="bilinear")[:, 0] >= 0.5
    features = features[rows] if features is not None and selector.features else None
    return selector.observe(name, _file_indices(scan, rows), _of_levels(slices), features, brain)


def _of_levels(probabilities: Tensor) -> Tensor:
    return level_probabilities(probabilities) if probabilities.shape[1] == len(REGIONS) else probabilities


def _file_indices(scan: Scan, rows: list[int]) -> list[int]:
    return [scan.geometry.axial_index(scan.box[2].start + row) for row in rows]


def _slice_features(features: Tensor, shape: torch.Size, placement: Placed, side: int) -> Tensor:
    """(Z, D, side, side) for the scan's slices. The grid's coordinates are placed, as they are far fewer than D."""
    axes = [(2 * torch.arange(size, device=features.device) + 1) / size - 1 for size in shape]
    coordinates = torch.stack([*torch.meshgrid(*axes, indexing="ij")[::-1], features.new_ones(shape).float()])
    placed = interpolate(placement.back(coordinates).movedim(3, 0), (side, side), mode="nearest-exact")
    points, seen = placed[:, :3].movedim(1, 3), placed[:, 3:]
    sampled = grid_sample(features[None].float(), points[None], padding_mode="border", align_corners=False)
    return sampled[0].movedim(1, 0) * seen
