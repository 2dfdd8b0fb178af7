"""Synthetic four-sequence brains with nested tumours, for the demo and the tests."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate

from custom_components.cases.formats import as_nifti
from custom_components.cases.naming import SUFFIXES
from custom_components.cases.nifti import write_nifti
from custom_components.cases.schemes import encode

_FIELD_OF_VIEW_MM = (160, 192, 160)
#: T1, T1c, T2 and FLAIR signal, relative to the brain's median.
_CONTRAST = {
    "white": (1.15, 1.12, 0.82, 0.95),
    "grey": (0.88, 0.92, 1.15, 1.15),
    "fluid": (0.42, 0.50, 2.30, 0.40),
    "oedema": (0.95, 0.92, 1.50, 1.70),
    "enhancing": (0.90, 1.75, 1.50, 1.70),
    "necrosis": (0.70, 0.72, 2.10, 1.60),
}


class Phantom(NamedTuple):
    """``image`` (4, X, Y, Z) with zero background and its ``levels`` (X, Y, Z), in RAS axes."""

    image: torch.Tensor
    levels: torch.Tensor


def make_phantom(seed: int, spacing: float = 2.0, tumour: bool = True) -> Phantom:
    """A life-size brain with cortex, ventricles and a ring-enhancing tumour. A seed is one head at any spacing."""
    rng = np.random.default_rng(seed)
    shape = [round(side / spacing) for side in _FIELD_OF_VIEW_MM]
    x, y, z = torch.meshgrid(*[(torch.arange(n) - (n - 1) / 2) * spacing for n in shape], indexing="ij")

    def texture(grain_mm: float) -> torch.Tensor:
        coarse = rng.standard_normal([round(side / grain_mm) for side in _FIELD_OF_VIEW_MM], dtype=np.float32)
        return interpolate(torch.from_numpy(coarse)[None, None], shape, mode="trilinear")[0, 0] / 0.55

    def radius(centre: np.ndarray | tuple[float, ...], axes: np.ndarray | tuple[float, ...]) -> torch.Tensor:
        offsets = [(position - at) / axis for position, at, axis in zip((x, y, z), centre, axes, strict=True)]
        return torch.stack(offsets).square().sum(dim=0).sqrt()

    head = np.array([66, 82, 62]) * rng.uniform(0.94, 1.04, 3)
    depth = 1 - radius((0, 0, 0), head) + 0.012 * texture(30)
    folds = texture(11).abs()
    ventricles = torch.minimum(*(radius((side, -4, 6), (7, 27, 9)) for side in (-11, 11))) + 0.1 * texture(14)
    tissues = [
        ("grey", (depth < 0.06) | (folds < 2.0 * (0.42 - depth)) | (x.abs() < 4) & (z > 16)),
        ("fluid", (folds < 0.7 * (0.27 - depth)) | (ventricles < 1) | (x.abs() < 1.5) & (z > 16)),
    ]
    levels = torch.zeros(shape, dtype=torch.uint8)
    if tumour:
        centre = head * rng.uniform([0.38, -0.4, -0.15], [0.5, 0.4, 0.3]) * [rng.choice([-1, 1]), 1, 1]
        axes = rng.uniform(14, 20) * rng.uniform(0.85, 1.15, 3)
        core = radius(centre, axes) + 0.08 * texture(12)
        halo = radius(centre + rng.uniform(-4, 4, 3), axes * rng.uniform(1.5, 1.8)) + 0.1 * texture(13)
        necrosis = core + 0.07 * texture(7) < rng.uniform(0.55, 0.7)
        for name, level, mask in (("oedema", 1, halo < 1), ("enhancing", 3, core < 1), ("necrosis", 2, necrosis)):
            tissues.append((name, mask))
            levels[mask & (depth > 0)] = level

    image = torch.tensor(_CONTRAST["white"])[:, None, None, None].repeat(1, *shape)
    for name, mask in tissues:
        image[:, mask] = torch.tensor(_CONTRAST[name] * rng.uniform(0.96, 1.04, 4), dtype=torch.float32)[:, None]
    for axis in (1, 2, 3):  # partial volume
        image = torch.lerp(image, (image.roll(1, axis) + image.roll(-1, axis)) / 2, min(0.5, 0.5 / spacing))
    image *= 1 + 0.04 * torch.stack([texture(8) + 0.6 * texture(3) for _ in image])
    return Phantom(400 * image * (depth > 0), levels)


def write_phantoms(
    folder: Path,
    count: int,
    seed: int = 0,
    spacing: float = 2.0,
    site: Callable[[torch.Tensor, tuple[float, ...], int], torch.Tensor] | None = None,
) -> None:
    """Write ``count`` labelled phantoms in the BraTS 2023 layout, as seen at ``site`` (a ``SiteShift``) if given."""
    header = as_nifti((1, 1, 1), np.diag([spacing, spacing, spacing, 1])).header
    for number in range(seed, seed + count):
        image, levels = make_phantom(number, spacing)
        if site is not None:
            image = site(image, (spacing,) * 3, number)
        volumes = dict(zip(SUFFIXES.values(), image.round().short().numpy(), strict=True))
        name = f"phantom-{number:03d}"
        for suffix, voxels in (volumes | {"seg": encode(levels.numpy(), "brats2023")}).items():
            write_nifti(folder / name / f"{name}-{suffix}.nii.gz", voxels, header)
