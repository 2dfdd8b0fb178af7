"""BraTS 2023's lesion-wise scores on whole volumes, with SciPy and the ``surface-distance`` package."""

import numpy as np
import surface_distance
from scipy import ndimage

CUBE, BALL = np.ones((3, 3, 3)), ndimage.generate_binary_structure(3, 2)


def lesion_scores(predicted, truth, spacing):
    parts, count = ndimage.label(predicted, CUBE)
    groups, lesions = ndimage.label(ndimage.binary_dilation(truth, BALL, iterations=3), CUBE)
    unmatched, rows, missed = set(range(1, count + 1)), [], 0
    for number in range(1, lesions + 1):
        lesion = truth & (groups == number)
        near = set(parts[ndimage.binary_dilation(lesion, BALL, iterations=3)].tolist()) - {0}
        unmatched -= near
        if lesion.sum() * np.prod(spacing) <= 50:
            continue
        if not near:
            missed += 1
            continue
        found = np.isin(parts, list(near))
        distances = surface_distance.compute_surface_distances(lesion, found, spacing)
        dice = surface_distance.compute_dice_coefficient(lesion, found)
        rows.append((dice, surface_distance.compute_robust_hausdorff(distances, 95)))
    rows += [(0, 374)] * (missed + len(unmatched))
    return *(np.mean(rows, axis=0) if rows else (1, 0)), len(unmatched), missed
