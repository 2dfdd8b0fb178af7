"""STDR: the slices that are most unlike the source's, and those that are most like them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from custom_components.errors import InputError
from custom_components.selection.clusters import cluster_centres
from custom_components.selection.selector import Choice, PoolSlice, Selector, Summary

_REFERENCES, _LEAST_SLICES = 30, 10


class STDRSelector(Selector):
    """A slice's score is the least mean squared difference of its ``embed``ding from the source's references.

    It takes the highest and the lowest scores by turns.

    Args:
        summaries: has the ``source_references`` as ``references``.
        shared: the keywords of :class:`Selector`.
    """

    features = "finest"

    def __init__(self, *, summaries: Mapping[str, Tensor] | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        if not summaries or "references" not in summaries:
            raise InputError(
                "stdr needs references from the source's slices, which this model lacks; add them with "
                "`python -m custom_components summarise`"
            )
        self.references = summaries["references"].double()

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        differences = embed(probabilities, features).cpu().double()[:, None] - self.references
        return {"scores": differences.square().mean(dim=2).amin(dim=1)}

    def _choose(self, ranked: list[PoolSlice], earlier: list[PoolSlice], count: int) -> list[Choice]:
        by_turns = [ranked[-1 - turn // 2 if turn % 2 else turn // 2] for turn in range(count)]
        return super()._choose(by_turns, earlier, count)


def embed(probabilities: Tensor, features: Tensor) -> Tensor:
    """(S, 256): the channels' mean, weighted by the tumour's probability over its mean, max-pooled to 16 × 16."""
    tumour = probabilities[:, 1:].float().sum(dim=1, keepdim=True)
    weighted = interpolate(features.float().mean(dim=1, keepdim=True), tumour.shape[2:]) * tumour
    return (adaptive_max_pool2d(weighted, 16) / tumour.mean(dim=(2, 3), keepdim=True).clamp(min=1e-12)).flatten(1)


def source_references(embeddings: Tensor) -> Tensor:
    """The centres of up to 30 clusters of the source's embeddings; fewer, if there are under ten slices for each."""
    count = min(_REFERENCES, max(len(embeddings) // _LEAST_SLICES, 1))
    return torch.from_numpy(cluster_centres(embeddings, count, seed=0)).float()
