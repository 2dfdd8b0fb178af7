"""K-means, for the selectors that need it."""

import numpy as np
from torch import Tensor


def cluster_centres(points: Tensor, count: int, seed: int) -> np.ndarray:
    """The centres (at most ``count``, F) of ``points`` (N, F), from a k-means++ start."""
    from sklearn.cluster import KMeans  # slow to import, and few runs need it

    count = min(count, len(points.unique(dim=0)))
    return KMeans(count, n_init=1, random_state=seed % 2**32).fit(points.double().numpy()).cluster_centers_
