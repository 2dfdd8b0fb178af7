"""The 95th percentile of the distances between two masks' surfaces, in its two common definitions."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from monai.metrics.utils import get_code_to_measure_table
from scipy.spatial import KDTree


def hd95(first: np.ndarray, second: np.ndarray, spacing: Sequence[float]) -> float:
    """MONAI's: the larger of the two directed percentiles, between the masks' surface voxels."""
    directed = _distances(_surface(first), _surface(second), spacing)
    return float(max(np.percentile(distances, 95) for distances in directed))


def area_hd95(first: np.ndarray, second: np.ndarray, spacing: Sequence[float]) -> float:
    """BraTS's: between the voxels' corners on each surface, each weighted by its marching-cubes area."""
    codes = _corner_codes(first), _corner_codes(second)
    surfaces = [(one != 0) & (one != 255) for one in codes]
    percentiles = []
    for code, surface, distances in zip(codes, surfaces, _distances(surfaces[0], surfaces[1], spacing), strict=True):
        order = np.argsort(distances)
        area = np.cumsum(_areas(tuple(spacing))[code[surface][order]])
        percentiles.append(distances[order[np.searchsorted(area / area[-1], 0.95)]])
    return float(max(percentiles))


def _distances(first: np.ndarray, second: np.ndarray, spacing: Sequence[float]) -> list[np.ndarray]:
    """From each point of one boolean volume to the nearest of the other, in both directions."""
    indices = [np.flatnonzero(surface) for surface in (first, second)]
    points = [np.column_stack(np.unravel_index(one, first.shape)) * spacing for one in indices]
    directed = []
    for own, other, surface in ((0, 1, second), (1, 0, first)):
        tree = KDTree(points[other], leafsize=32, balanced_tree=False, compact_nodes=False)
        distances, apart = np.zeros(len(points[own])), ~surface.ravel()[indices[own]]
        distances[apart] = tree.query(points[own][apart], workers=torch.get_num_threads())[0]
        directed.append(distances)
    return directed


def _surface(mask: np.ndarray) -> np.ndarray:
    """The voxels that have one of their six neighbours outside the mask."""
    padded = np.pad(mask, 1)
    inner = padded[:-2, 1:-1, 1:-1] & padded[2:, 1:-1, 1:-1]
    inner &= padded[1:-1, :-2, 1:-1] & padded[1:-1, 2:, 1:-1]
    inner &= padded[1:-1, 1:-1, :-2] & padded[1:-1, 1:-1, 2:]
    return mask & ~inner


def _corner_codes(mask: np.ndarray) -> np.ndarray:
    """For each corner between voxels, the eight voxels around it as the bits of a byte."""
    code = np.pad(mask, 1).view(np.uint8)
    code = code[:, :, :-1] * 2 + code[:, :, 1:]
    code = code[:, :-1] * 4 + code[:, 1:]
    return code[:-1] * 16 + code[1:]


@functools.lru_cache
def _areas(spacing: tuple[float, ...]) -> np.ndarray:
    return get_code_to_measure_table(spacing)[0].double().numpy()
