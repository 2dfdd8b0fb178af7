"""The one inference pass that selection needs."""

import numpy as np
import torch

from custom_components.networks.axial import slice_batches
from custom_components.tta import Adapter, Prediction


class FeatureInferer(Adapter):
    """Segments a volume's axial slices, and keeps each one's deepest feature map. It adapts nothing."""

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        results = [self.source.forward_features(batch) for batch in slice_batches(image[0])]  # type: ignore[operator]
        logits, features = (torch.cat(parts) for parts in zip(*results, strict=True))
        return Prediction(logits.movedim(0, 3)[None], features=features)
