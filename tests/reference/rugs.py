"""RUA and UGCS written straight from their description, and made-up predictions to run them on."""

import math

import numpy as np
import torch
from skimage.segmentation import slic


def plain_entropy(probabilities):
    return torch.special.entr(probabilities).sum(0).numpy()


def plain_two_means(values):
    """The size of the higher cluster, by trying every split."""
    values = np.sort(values)[::-1]
    costs = [k * values[:k].var() + (len(values) - k) * values[k:].var() for k in range(1, len(values))]
    return 1 + int(np.argmin(costs))


def region_means(entropy, segments, compactness=0.05):
    labels = slic(entropy, n_segments=segments, compactness=compactness, channel_axis=None)
    return [entropy[labels == label].mean() for label in np.unique(labels)]


def top_mean(means, two_means, min_regions=None):
    k = max(two_means(np.array(means, dtype=float)), min_regions or math.ceil(len(means) / 10))
    return float(np.mean(sorted(means)[-k:]))


def whole_slice_rua(probabilities, two_means=plain_two_means):
    """The paper's score of a whole (K, 224, 224) slice."""
    return top_mean(region_means(plain_entropy(probabilities), 400), two_means)


def boxed_rua(entropy, brain, side, min_regions=None):
    """The score with SLIC on the brain's box, seeds ``side`` pixels apart, and empty regions up to 400."""
    rows, columns = np.nonzero(brain)
    box = entropy[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    seeds = [math.ceil(size / side) for size in box.shape]
    patch = np.zeros([side * count for count in seeds], dtype=box.dtype)
    patch[: box.shape[0], : box.shape[1]] = box
    means = region_means(patch, seeds[0] * seeds[1])
    return top_mean(means + [0.0] * (400 - len(means)), plain_two_means, min_regions)


def plain_ugcs(features, scores, count, chosen=None, alpha=0.5, rescale_scores=True):
    """The rows picked. Every pick measures all distances between the remaining and the chosen anew."""

    def scaled(values):
        spread = values.max() - values.min()
        return (values - values.min()) / spread if spread > 0 else torch.zeros_like(values)

    features, scores = features.double(), scores.double()
    earlier = features[:0] if chosen is None else chosen.double()
    picks = [] if len(earlier) else [int(scores.argmax())]
    while len(picks) < count:
        remaining = sorted(set(range(len(features))) - set(picks))
        distance = torch.cdist(features[remaining], torch.cat([earlier, features[picks]])).amin(1)
        score = scaled(scores[remaining]) if rescale_scores else scaled(scores)[remaining]
        picks.append(remaining[(alpha * scaled(distance) + (1 - alpha) * score).argmax()])
    return picks


def made_up_case(seed, shape, brain_size, feature_shape):
    """Probabilities, features and a brain mask for an ellipsoid brain with a tumour that is unsure at its edges.

    ``shape`` and ``brain_size`` are (slices, height, width); ``feature_shape`` is (D, h, w).
    """
    generator = torch.Generator().manual_seed(seed)
    axes = [(torch.arange(n) - (n - 1) / 2) / (size / 2) for n, size in zip(shape, brain_size, strict=True)]

    def distance(centre):
        z, y, x = ((axis - at) ** 2 for axis, at in zip(axes, centre, strict=True))
        return (z[:, None, None] + y[:, None] + x).sqrt()

    brain = distance([0, 0, 0]) <= 1
    radius, sharpness, *centre = torch.rand(5, generator=generator).tolist()
    coarse = torch.randn(1, 1, *(n // 8 + 2 for n in shape), generator=generator)
    texture = torch.nn.functional.interpolate(coarse, shape, mode="trilinear")[0, 0]
    depth = (15 + 20 * sharpness) * (0.25 + 0.25 * radius - distance([0.8 * c - 0.4 for c in centre]))
    depth = (depth.clamp_min(-7) + texture).masked_fill(~brain, -14)
    logits = torch.stack([torch.zeros_like(depth), depth, 2 * depth - 4, 3 * depth - 11], dim=1)
    return logits.softmax(1), torch.randn(shape[0], *feature_shape, generator=generator), brain
