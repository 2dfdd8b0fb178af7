"""The baseline: slices drawn uniformly from the pool."""

import hashlib

import torch
from torch import Tensor

from custom_components.selection.selector import Selector, Summary


class RandomSelector(Selector):
    """Gives each slice a uniform score in [0, 1) and takes the highest.

    The score is a hash of the seed, the case and the slice, so neither the order of the cases nor their division
    into shards matters, and a larger budget extends a smaller one.
    """

    def _summary_settings(self) -> tuple[int]:
        return (self.seed,)

    def _summarise(self, case: str, slices: Tensor, probabilities: Tensor, features: Tensor, brain: Tensor) -> Summary:
        digests = (hashlib.sha256(repr((self.seed, case, index)).encode()).digest() for index in slices.tolist())
        return {"scores": torch.tensor([int.from_bytes(digest[:6]) / 2**48 for digest in digests], dtype=torch.float64)}
