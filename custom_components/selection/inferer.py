"""The one inference pass that selection needs."""

from typing import Any

import torch
from monai.inferers import Inferer
from torch import nn

from custom_components.networks.axial import slice_batches
from custom_components.networks.features import forward_with_features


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
