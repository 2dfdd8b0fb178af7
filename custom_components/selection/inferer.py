"""The one inference pass that selection needs."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.inferers import Inferer
from torch import nn

from custom_components.cases import Scan
from custom_components.networks.axial import slice_batches
from custom_components.networks.features import forward_with_features
from custom_components.regions import activate
from custom_components.selection.selector import Selector, Summary


class FeatureInferer(Inferer):
    """Segments the axial slices of one volume (1, C, X, Y, Z), and keeps each one's ``Features``.

    It returns ``logits`` (1, K, X, Y, Z), with ``deepest`` and ``finest``, each (1, Z, ...).
    """

    def __call__(self, inputs: torch.Tensor, network: nn.Module, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        logits, features = zip(
            *(forward_with_features(network, part) for part in slice_batches(inputs[0])), strict=True
        )
        deepest, finest = (torch.cat(parts)[None] for parts in zip(*features, strict=True))
        return {"logits": torch.cat(logits).movedim(0, 3)[None], "deepest": deepest, "finest": finest}


def observe_scan(selector: Selector, name: str, scan: Scan, image: torch.Tensor, maps: Mapping[str, Any]) -> Summary:
    """Show the slices of ``image`` that hold brain to a selector, with ``maps``: the inferer's output for it."""
    brain = image.bool().any(dim=0).movedim(2, 0)
    rows = brain.any(dim=(1, 2)).nonzero()[:, 0].tolist()
    indices = [scan.geometry.axial_index(scan.box[2].start + row) for row in rows]
    probabilities = activate(maps["logits"].movedim(3, 0)[rows])
    return selector.observe(name, indices, probabilities, maps[selector.features][rows], brain[rows])
