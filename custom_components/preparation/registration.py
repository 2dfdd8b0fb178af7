"""Rigid registration of two sequences of one head, by normalised mutual information at sampled points.

A search on coarse copies starts from the headers' positions and from several poses with the crowns of the heads
together. The best results are refined inside the brain alone: the neck and jaw move against it, and one brain mask is
often applied to sequences that are not in register.
"""

from typing import NamedTuple

import nibabel as nib
import numpy as np
import torch
from scipy import ndimage, optimize
from threadpoolctl import threadpool_limits
from torch.nn.functional import grid_sample

from custom_components.cases.preview import eroded
from custom_components.preparation.volume import Volume, rigid

_BINS = 32
_RADIUS_MM = 60.0  # a turn is measured by how far it moves a point at this distance, so that all six steps are alike
_CROWN_MM = 100  # below that, sequences differ in how much of the neck they show
_TURNS = [(0, 0, 0), *(30 * np.eye(3)), *(-30 * np.eye(3))]
_MIN_OVERLAP = 0.1
#: Two sequences with the very same brain mask were in register when they were stripped. Fitting the masks restores
#: that, unless the anatomy then lies further apart than scanners' distortions explain.
_SAME_MASK_DICE, _DISTORTION_MM = 0.98, 3.5


class Level(NamedTuple):
    """Voxels of ``mm``, compared at so many ``points``.

    With ``detail_mm``, only the inside of the brain counts, less its blur by that much: slow changes of brightness
    differ between sequences. Without it, the whole image counts, with its outline.
    """

    mm: float
    points: int
    detail_mm: float = 0


_SEARCH, _CHOICE, _FINE = Level(6, 4000), Level(4, 8000, detail_mm=16), Level(1.5, 40_000, detail_mm=8)
_OUTLINE = Level(2, 30_000)  # of the brain mask alone


class Pyramid:
    """A sequence at each level.

    Args:
        volume: with zero background if it ``is_stripped``.
    """

    def __init__(self, volume: Volume, is_stripped: bool) -> None:
        self.is_stripped = is_stripped
        if is_stripped:
            volume = volume.cropped(volume.voxels != 0, margin_mm=12)
        self._volume = volume.coarse(_FINE.mm)
        self._signal = Volume(volume.voxels != 0, volume.affine).coarse(_FINE.mm) if is_stripped else None
        coarse = self._volume.coarse(_SEARCH.mm)
        if self._signal is None:
            low, high = np.percentile(coarse.voxels, (2, 98))
            self.foreground = Volume(coarse.voxels > low + 0.15 * (high - low), coarse.affine)
        else:
            self.foreground = Volume(self._signal.coarse(_SEARCH.mm).voxels > 0.5, coarse.affine)
        self._levels: dict[Level, tuple[torch.Tensor, np.ndarray]] = {}

    def crown(self) -> np.ndarray:
        """The centre of the upper head."""
        points = self.foreground.points()
        return points[points[:, 2] > np.percentile(points[:, 2], 99) - _CROWN_MM].mean(axis=0)

    def sample(self, level: Level, points: torch.Tensor, transform: torch.Tensor) -> torch.Tensor:
        """Values, as fractional bins, and their weights at ``points`` (N, 4) after a ``transform``."""
        if level not in self._levels:
            self._levels[level] = self._build(level)
        channels, to_unit = self._levels[level]
        places = points @ (torch.from_numpy(to_unit) @ transform).float().T
        return grid_sample(channels, places[None, None, None], padding_mode="border", align_corners=False)[0, :, 0, 0]

    def _build(self, level: Level) -> tuple[torch.Tensor, np.ndarray]:
        volume = self._volume.coarse(level.mm)
        weights = np.ones_like(volume.voxels)
        if self._signal and level.detail_mm:  # the brain's outermost voxels may be partly background
            inner = Volume(eroded(self._signal.voxels > 0.98), self._signal.affine)
            weights = (inner.coarse(level.mm).voxels > 0.9).astype(np.float32)
        if self._signal and level is _OUTLINE:
            volume = self._signal.coarse(level.mm).blurred(level.mm)
        values = _smooth(volume, weights, 0.4 * level.mm)
        tissue = values
        if level.detail_mm:
            values -= _smooth(volume, weights, level.detail_mm)
            tissue = values[self.foreground.nearest(volume.grid).voxels * weights > 0]
        low, high = np.percentile(tissue, (1, 99)) if tissue.size else (0, 1)
        bins = ((values - low) / max(high - low, 1e-20)).clip(0, 1) * (_BINS - 1.001)
        # A border without weight marks the end of the field of view.
        channels = np.stack([np.pad(bins.T, 1, "edge"), np.pad(weights.T, 1)]).astype(np.float32)
        sizes = np.array(bins.shape) + 2
        to_unit = np.c_[np.diag(2 / sizes), 3 / sizes - 1] @ np.linalg.inv(volume.affine)
        return torch.from_numpy(channels)[None], to_unit


class Registration:
    """Registers sequences to the ``fixed`` one, whose ``brain`` is a mask on any grid."""

    def __init__(self, fixed: Pyramid, brain: Volume) -> None:
        brain = brain.coarse(2)
        brain = Volume(brain.voxels > 0.5, brain.affine)
        self.fixed, self.centre = fixed, brain.points().mean(axis=0)
        around = Volume(ndimage.binary_dilation(fixed.foreground.voxels, iterations=2), fixed.foreground.affine)
        self._targets = {
            level: self._target(level, brain if level.detail_mm else around)
            for level in (_SEARCH, _CHOICE, _FINE, _OUTLINE)
        }

    def find(self, moving: Pyramid) -> np.ndarray:
        """The 4 × 4 matrix from places in the fixed sequence to the same anatomy in ``moving``."""
        with threadpool_limits(1, "blas"):  # The optimiser's idle threads would spin on the cores that torch needs.
            return self._search(moving)

    def _search(self, moving: Pyramid) -> np.ndarray:
        there, here = moving.crown(), self.fixed.crown()
        starts = [np.eye(4), *(rigid(turn, there) @ rigid((0, 0, 0), -here) for turn in _TURNS)]
        found = sorted((self._optimise(moving, _SEARCH, start) for start in starts), key=lambda one: -one[0])
        finalists = [np.eye(4), *(transform for _, transform in found[:2])]
        _, best = max((self._optimise(moving, _CHOICE, start) for start in finalists), key=lambda one: one[0])
        _, best = self._optimise(moving, _FINE, best)
        if self.fixed.is_stripped and moving.is_stripped:
            _, outlined = self._optimise(moving, _OUTLINE, best)
            if self.distance(outlined, best) < _DISTORTION_MM and self._dice(moving, outlined) > _SAME_MASK_DICE:
                return outlined
        return best

    def distance(self, one: np.ndarray, other: np.ndarray) -> float:
        """The mean distance in mm between the places that two transforms give the brain's points."""
        return float(np.linalg.norm(self._targets[_CHOICE][0].numpy() @ (one - other).T, axis=1).mean())

    def _dice(self, moving: Pyramid, transform: np.ndarray) -> float:
        """Of the brain masks at equal size, since resampling thickens a mask evenly."""
        points, (fixed, _) = self._targets[_OUTLINE]
        inside, values = fixed > _BINS / 2, moving.sample(_OUTLINE, points, torch.from_numpy(transform))[0]
        return float(inside[values.topk(int(inside.sum())).indices].float().mean())

    def _target(self, level: Level, region: Volume) -> tuple[torch.Tensor, torch.Tensor]:
        """Points off the voxels' centres, since interpolation would otherwise favour whole voxels' shifts."""
        rng, indices = np.random.default_rng(0), np.argwhere(region.voxels)
        indices = indices[np.sort(rng.integers(len(indices), size=level.points))]
        places = nib.affines.apply_affine(region.affine, indices + rng.uniform(-0.5, 0.5, indices.shape))
        points = torch.from_numpy(np.c_[places, np.ones(len(places))].astype(np.float32))
        return points, self.fixed.sample(level, points, torch.eye(4, dtype=torch.float64))

    def _optimise(self, moving: Pyramid, level: Level, start: np.ndarray) -> tuple[float, np.ndarray]:
        """The nearest maximum, weighted by the overlap, and its transform. A step of 1 is one voxel of the level."""
        centred = torch.from_numpy(rigid((0, 0, 0), self.centre))
        before, after = torch.from_numpy(start) @ centred, torch.linalg.inv(centred)

        def transform(steps: torch.Tensor) -> torch.Tensor:
            return before @ torch.linalg.matrix_exp((_GENERATORS @ steps) * level.mm) @ after

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            steps = torch.tensor(values, requires_grad=True)
            value = -self._mutual_information(moving, level, transform(steps)).clamp(min=1e-9).log()
            return value.item(), torch.autograd.grad(value, steps)[0].numpy()

        with torch.enable_grad():
            options = {"maxfun": 40, "ftol": 2e-5, "gtol": 2e-3}
            result = optimize.minimize(loss, np.zeros(6), jac=True, bounds=[(-8, 8)] * 6, options=options)
        best = transform(torch.from_numpy(result.x))
        points, (_, weights) = self._targets[level]
        overlap = float((weights * moving.sample(level, points, best)[1]).mean())
        return np.exp(-result.fun) * overlap, best.numpy()

    def _mutual_information(self, moving: Pyramid, level: Level, transform: torch.Tensor) -> torch.Tensor:
        """Normalised: (H(a) + H(b)) / H(a, b) - 1, which fades where the two hardly overlap."""
        points, (fixed_bins, fixed_weights) = self._targets[level]
        bins, weights = moving.sample(level, points, transform)
        weights, whole = weights * fixed_weights, bins.detach().floor()
        cells, upper = (fixed_bins.round() * _BINS + whole).long(), weights * (bins - whole)
        counts = torch.zeros(_BINS**2).index_add(0, cells, weights - upper).index_add(0, cells + 1, upper)
        joint = _PARZEN @ counts.view(_BINS, _BINS).double() @ _PARZEN.T + 1e-9
        joint = joint / joint.sum()
        one, other, both = (torch.special.entr(shares).sum() for shares in (joint.sum(0), joint.sum(1), joint))
        return ((one + other) / both - 1) * torch.tanh(weights.mean() / _MIN_OVERLAP)


def _smooth(volume: Volume, weights: np.ndarray, sigma_mm: float) -> np.ndarray:
    """A Gaussian mean of the voxels that have weight."""
    total, weight = (
        Volume(part, volume.affine).blurred(sigma_mm).voxels for part in (volume.voxels * weights, weights)
    )
    return total / weight.clip(min=1e-3)


def _generators() -> torch.Tensor:
    """(4, 4, 6): the derivatives of a rigid motion by its three turns and three shifts."""
    generators = np.zeros((4, 4, 6))
    generators[:3, :3, :3] = np.cross(np.eye(3)[:, None], np.eye(3)).T / _RADIUS_MM
    generators[:3, 3, 3:] = np.eye(3)
    return torch.from_numpy(generators)


_GENERATORS = _generators()
_PARZEN = torch.from_numpy(ndimage.gaussian_filter1d(np.eye(_BINS), 0.8))
