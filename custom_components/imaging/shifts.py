"""Simulated differences between sites, for phantoms, real cases and training alike.

A shift takes one sequence (X, Y, Z) with zero background, raw or z-scored, with a magnitude, the voxel sizes in mm and
a generator. Magnitude zero changes nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample

from custom_components.errors import InputError, check_choice
from custom_components.imaging.resampling import axis_weights, resample, within_brain
from custom_components.regions import SEQUENCES

Spacing = Sequence[float]


def noise(
    volume: torch.Tensor, sigma: float, spacing: Spacing, rng: np.random.Generator, portable: bool = True
) -> torch.Tensor:
    """Add Gaussian noise that has ``sigma`` times the brain's deviation when averaged to voxels of 2 mm.

    A GPU's generator is faster, but gives other numbers for the same seed. ``portable`` noise is drawn on the CPU.
    """
    generator = torch.Generator("cpu" if portable else volume.device).manual_seed(int(rng.integers(2**63)))
    draws = torch.randn(volume.shape, generator=generator, device=generator.device).to(volume.device)
    return volume + draws * (_moments(volume)[1] * sigma * math.sqrt(8 / math.prod(spacing)))


def bias_field(volume: torch.Tensor, strength: float, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Multiply by exp(``strength`` × a smooth random field)."""
    floor = volume.min()
    return (volume - floor) * (strength * smooth_field(volume, 4, rng)[0]).exp() + floor


def thick_slices(
    volume: torch.Tensor, thickness: float, spacing: Spacing, rng: np.random.Generator, axis: int = 2
) -> torch.Tensor:
    """Average into slices of ``thickness`` mm along ``axis``, and interpolate back."""
    size, step = volume.shape[axis], thickness / spacing[axis]
    if step <= 1:
        return volume
    slices, start = math.ceil(size / step) + 1, -step * rng.random()
    matrix = axis_weights(slices, size, 1 / step, -start / step) @ axis_weights(size, slices, step, start)
    matrix = matrix.T.to(volume, non_blocking=True)
    blurred, coverage = (part.movedim(axis, -1) @ matrix for part in (volume, volume.bool().to(volume.dtype)))
    return (blurred / coverage.clamp(min=1e-6)).movedim(-1, axis)


def weak_enhancement(volume: torch.Tensor, loss: float, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Remove the fraction ``loss`` of whatever is brighter than the brain's mean plus half a deviation."""
    mean, deviation = _moments(volume)
    return volume - loss * (volume - mean - deviation / 2).relu()


def contrast(volume: torch.Tensor, log_gamma: float, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Raise the intensities, scaled to [0, 1], to the power exp(``log_gamma``)."""
    floor, ceiling = volume.aminmax()
    span = (ceiling - floor).clamp(min=1e-12)
    return ((volume - floor) / span).pow(math.exp(log_gamma)) * span + floor


def misregistration(volume: torch.Tensor, mm: float, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Move by ``mm`` millimetres and turn by half as many degrees, each in a random direction."""
    shift, turn = (direction / np.linalg.norm(direction) for direction in rng.standard_normal((2, 3)))
    rotation = Rotation.from_rotvec(turn * mm / 2, degrees=True).as_matrix()
    grid = sampling_grid(volume, spacing, rotation, shift * mm)
    brain = volume != 0
    moved = within_brain(volume[None], lambda part: sample_at(part, grid[0][brain]))[0]
    return volume.masked_scatter(brain, torch.where(moved != 0, moved, volume[brain]))


def ghosting(volume: torch.Tensor, share: float, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Move the ``share`` of the signal into two copies, 15 to 40 mm to either side along an in-plane axis."""
    axis = int(rng.integers(2))
    offset = round(rng.uniform(15, 40) / spacing[axis])
    return volume.lerp((volume.roll(offset, axis) + volume.roll(-offset, axis)) / 2, share)


def ringing(volume: torch.Tensor, mm: float, spacing: Spacing, rng: np.random.Generator) -> torch.Tensor:
    """Keep only the in-plane frequencies of a matrix with pixels of ``mm``, which blurs and makes edges ring."""
    x, y = (torch.fft.fftfreq(volume.shape[axis], spacing[axis]).abs().to(volume) * mm <= 0.5 for axis in (0, 1))
    return torch.fft.ifft2(torch.fft.fft2(volume, dim=(0, 1)) * (x[:, None] & y)[..., None], dim=(0, 1)).real


#: In the order of application: what the patient does, then the contrast, then the acquisition.
SHIFTS: dict[str, Callable[..., torch.Tensor]] = {
    shift.__name__: shift
    for shift in (misregistration, weak_enhancement, contrast, bias_field, ghosting, ringing, thick_slices, noise)
}
#: Magnitudes for every sequence, or for some by name.
SITES: dict[str, dict[str, float | dict[str, float]]] = {
    "noisy": {"noise": {"T1": 0.4, "T1c": 0.6, "T2": 0.4, "FLAIR": 0.8}},
    "biased": {"bias_field": 0.35},
    "thick": {"thick_slices": {"T1": 8, "T1c": 6, "T2": 8, "FLAIR": 10}},
    "low_dose": {"weak_enhancement": {"T1c": 0.7}},
    "other_protocol": {"contrast": {"T1": 0.7, "T1c": -0.7, "T2": 0.5, "FLAIR": -0.9}},
    "moving": {"misregistration": {"T1": 3, "T2": 3, "FLAIR": 4}},
    "ghosted": {"ghosting": 0.45},
    "coarse": {"ringing": 6, "noise": 0.45},
    "low_field": {
        "misregistration": {"T2": 1.5, "FLAIR": 2},
        "weak_enhancement": {"T1c": 0.5},
        "contrast": {"FLAIR": -0.5},
        "bias_field": 0.2,
        "thick_slices": 6,
        "noise": {"T1": 0.3, "T1c": 0.4, "T2": 0.3, "FLAIR": 0.5},
    },
}


class SiteShift:
    """A simulated site: the name of one of ``SITES``, or magnitudes by shift. The brain keeps its outline.

    >>> site = SiteShift({"bias_field": 0.2, "noise": {"FLAIR": 0.5}})
    >>> site(torch.ones(4, 8, 8, 8), spacing=(2, 2, 2), seed=0).shape
    torch.Size([4, 8, 8, 8])
    """

    def __init__(self, site: str | Mapping[str, float | Mapping[str, float]]) -> None:
        if not isinstance(site, Mapping):
            check_choice("site", site, SITES)
            site = SITES[site]
        self.magnitudes = {}
        for name, magnitude in site.items():
            check_choice("shift", name, SHIFTS)
            self.magnitudes[name] = magnitude if isinstance(magnitude, Mapping) else dict.fromkeys(SEQUENCES, magnitude)
            for sequence, value in self.magnitudes[name].items():
                check_choice("sequence", sequence, SEQUENCES)
                if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
                    raise InputError(f"the shift {name} is {value!r}; give a number, or one for each sequence by name")

    def __call__(self, image: torch.Tensor, spacing: Spacing, seed: int) -> torch.Tensor:
        """Shift an image (4, X, Y, Z); ``seed`` draws this case's noise, field and movement."""
        rng, shifted = np.random.default_rng(seed), []
        for sequence, volume in zip(SEQUENCES, image, strict=True):
            brain = volume != 0
            for name, shift in SHIFTS.items():
                if magnitude := self.magnitudes.get(name, {}).get(sequence):
                    volume = shift(volume, magnitude, spacing, rng) * brain
            shifted.append(volume)
        return torch.stack(shifted)


def smooth_field(like: torch.Tensor, knots: int, rng: np.random.Generator, count: int = 1) -> torch.Tensor:
    """``count`` fields with the spatial shape of ``like``, interpolated between knots³ standard normal values."""
    coarse = torch.from_numpy(rng.standard_normal((count, knots, knots, knots), dtype=np.float32))
    steps = [min((knots - 1) / max(size - 1, 1), 1) for size in like.shape[-3:]]
    weights = [axis_weights(knots, n, step, (1 - step) / 2) for n, step in zip(like.shape[-3:], steps, strict=True)]
    return resample(coarse.to(like, non_blocking=True), weights)


def sampling_grid(like: torch.Tensor, spacing: Spacing, matrix: np.ndarray, offset: np.ndarray) -> torch.Tensor:
    """The ``grid_sample`` grid that reads each position p, in mm from the centre, at matrix·p + offset."""
    shape = like.shape[-3:]
    half = np.multiply(shape, spacing) / 2
    affine = np.vstack([(matrix * half / half[:, None]).T, offset / half])[:, ::-1]
    *columns, origin = torch.from_numpy(affine.copy()).float().to(like.device, non_blocking=True)
    x, y, z = (torch.linspace(1 / n - 1, 1 - 1 / n, n, device=like.device)[:, None] for n in shape)
    return (((x * columns[0] + origin)[:, None] + y * columns[1])[:, :, None] + z * columns[2])[None]


def sample_at(volumes: torch.Tensor, points: torch.Tensor, mode: str = "bilinear") -> torch.Tensor:
    """The values (C, P) of ``volumes`` (C, X, Y, Z) at ``points`` (P, 3) of a ``sampling_grid``."""
    return grid_sample(volumes[None], points[None, None, None], mode, align_corners=False)[0, :, 0, 0]


def _moments(volume: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    count = volume.count_nonzero().clamp(min=1)
    mean = volume.sum() / count
    return mean, (volume.square().sum() / count - mean.square()).clamp(min=0).sqrt()
