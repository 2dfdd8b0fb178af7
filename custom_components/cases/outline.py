"""Measures of the brain's outline, which show a scan that stops short or a poor brain mask."""

import numpy as np

from custom_components.cases.preview import PREVIEW_MM, blurred, eroded

_VOXEL_ML, _FACE_CM2 = PREVIEW_MM**3 / 1000, PREVIEW_MM**2 / 100


class Outline:
    """The outline of a preview's brain (X, Y, Z), which has background all around."""

    def __init__(self, brain: np.ndarray) -> None:
        self.brain, inner = brain, eroded(brain)
        self.surface, self.interior = brain & ~inner, eroded(inner)
        x, _, z = (np.linspace(0, 1, size) for size in brain.shape)
        self.upper = z > 1 / 3
        # Every brain is hollow here, between the temporal lobes and in front of the brainstem.
        base = (np.abs(x - 0.5) < 0.22)[:, None, None] & (z < 0.5)
        self.enclosure = np.where(base, 0, blurred(brain, 15))

    def flat_share(self) -> float:
        """The largest share of the surface that faces one way, within 6°."""
        smooth, points = blurred(self.brain, 4), np.argwhere(self.surface)
        points = points[:: max(1, len(points) // 1000)]
        normals = np.stack([smooth[*(points + step).T] - smooth[*(points - step).T] for step in np.eye(3, dtype=int)])
        normals /= np.linalg.norm(normals, axis=0).clip(min=1e-6)
        return float(np.count_nonzero(normals.T @ normals[:, ::2] > np.cos(np.radians(6)), axis=0).max() / len(points))

    def hollow_ml(self) -> float:
        """The volume of holes and dents that are wider than a fissure."""
        wide = ~eroded(~eroded(~self.brain))
        return np.count_nonzero(wide & ~self.brain & (self.enclosure > 0.5)) * _VOXEL_ML

    def cut_lesion_cm2(self, flair: np.ndarray) -> float:
        """The area of concave surface that is bright in a z-scored FLAIR."""
        return np.count_nonzero(self.surface & (self.enclosure > 0.55) & (flair > 1)) * _FACE_CM2

    def bright_share(self, values: np.ndarray, percentile: float) -> float:
        """The share of the surface, above the skull base, that is brighter than a ``percentile`` of the interior."""
        surface, interior = values[self.surface & self.upper], values[self.interior][::7]
        if not surface.size or not interior.any():
            return 0.0
        return float(np.mean((surface != 0) & (surface > np.percentile(interior[interior != 0], percentile))))
