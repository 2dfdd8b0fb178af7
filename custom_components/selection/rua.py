"""RUA, region-level uncertainty aggregation: a slice's score is the entropy of its most uncertain superpixels."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from skimage.segmentation import slic
from torch import Tensor

from custom_components.selection.entropy import entropy_map

FIELD_MM = 224
"""The side of the paper's slices, which its number of superpixels refers to."""


@dataclass(frozen=True)
class RegionMap:
    """How a slice came by its score. The maps have the slice's shape, (H, W)."""

    entropy: Tensor
    labels: Tensor
    """Each pixel's superpixel, from 0; −1 away from the brain's box."""
    counted: Tensor
    """The pixels of the superpixels that add to the score."""
    score: float
    regions: int
    """The number of superpixels in the brain's box."""
    regions_counted: int
    """k, the number of regions averaged. It exceeds ``regions`` where a slice holds little brain."""


@dataclass(frozen=True)
class RUA:
    """``score = mean of the k largest of N regions' mean entropies``, ``k = max(upper cluster's size, ⌈0.1·N⌉)``.

    The regions are SLIC superpixels of the entropy map, and two-means splits their entropies into two clusters.

    The paper cuts a whole 224 mm slice into 400 regions, most of them air. Here SLIC runs on the brain's box alone,
    with superpixels of that same size, and regions of zero entropy make up the number. A score therefore does not
    depend on how the slice was cropped or padded, and a sliver of brain cannot outrank a tumour by being small.

    Args:
        spacing: the side of a pixel, in mm.
        segments: the number of superpixels in a whole slice.
        compactness: SLIC's weight on a square shape, against following the entropy.
        min_fraction: the least share of the regions that is counted.
        min_regions: a least number to use in place of that share; the authors' release has 25.
    """

    spacing: float = 1.0
    segments: int = 400
    compactness: float = 0.05
    min_fraction: float = 0.1
    min_regions: int | None = None

    def explain(self, probabilities: Tensor, brain: Tensor) -> RegionMap:
        """Score one slice from its softmax, (K, H, W), and its brain mask, (H, W)."""
        return self.aggregate(entropy_map(probabilities.detach(), brain).cpu().numpy(), brain.bool().cpu().numpy())

    def aggregate(self, entropy: np.ndarray, brain: np.ndarray) -> RegionMap:
        """Score one slice from its :func:`entropy_map` and its brain mask, both (H, W)."""
        labels, means = self._superpixels(entropy, brain)
        values = np.pad(means, (0, max(self.segments - len(means), 0)))
        order = np.argsort(-values, kind="stable")
        count = max(upper_cluster_size(values[order]), self._least_count(len(values)))
        counts = np.zeros(len(values) + 1, dtype=bool)  # the last entry serves the label −1
        counts[order[:count]] = values[order[:count]] > 0
        maps = torch.from_numpy(entropy), torch.from_numpy(labels), torch.from_numpy(counts[labels])
        return RegionMap(*maps, float(values[order[:count]].mean()), len(means), count)

    @property
    def _side(self) -> int:
        """The distance between SLIC's seeds, in pixels."""
        return max(round(FIELD_MM / self.spacing / math.sqrt(self.segments)), 2)

    @property
    def _least_area(self) -> int:
        """SLIC merges any smaller region into a neighbour."""
        return self._side**2 // 2

    def _least_count(self, regions: int) -> int:
        return self.min_regions or max(math.ceil(round(self.min_fraction * regions, 9)), 1)

    def _superpixels(self, entropy: np.ndarray, brain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Labels of the slice's shape, and each region's mean. The box grows to a whole number of seeds."""
        labels = np.full(entropy.shape, -1, dtype=np.int64)
        if not brain.any():
            return labels, np.zeros(0)
        rows, columns = np.flatnonzero(brain.any(axis=1)), np.flatnonzero(brain.any(axis=0))
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        height, width = entropy[box].shape
        patch = np.pad(entropy[box], ((0, -height % self._side), (0, -width % self._side)))
        found = slic(patch, patch.size // self._side**2, self.compactness, channel_axis=None, start_label=0)
        # A small region that SLIC found no neighbour for must not score highly by being small.
        areas = np.maximum(np.bincount(found.ravel()), self._least_area)
        labels[box] = found[:height, :width]
        return labels, np.bincount(found.ravel(), weights=patch.ravel()) / areas


def upper_cluster_size(values: np.ndarray) -> int:
    """The size of the higher cluster in the optimal two-means of falling ``values``; 0 if they are all equal.

    In one dimension the clusters are a prefix and a suffix. The best split has the largest variance between them,
    which for centred values is proportional to ``(sum of the first k)² / (k·(N − k))``.
    """
    if values[0] == values[-1]:
        return 0
    sizes = np.arange(1, len(values))
    return int(sizes[np.argmax(np.cumsum(values - values.mean())[:-1] ** 2 / (sizes * sizes[::-1]))])
