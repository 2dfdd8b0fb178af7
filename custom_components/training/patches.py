"""The cases that a 3-D network is fine-tuned on, and the patches that are drawn from them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from custom_components.imaging.augmentation import vary_acquisition
from custom_components.tta.boxes import Box, box_at
from custom_components.tta.teacher import brighten

#: Where a voxel's target comes from. ``ADJACENT`` is a copy of the annotated voxel next to it.
IGNORED, PSEUDO_LABEL, ADJACENT, ANNOTATED = 0, 1, 2, 3
_MOST_CENTRES = 500
_SHARE_AT_TUMOUR = 0.8


class Example(NamedTuple):
    """A case, or a patch of one, on the network's grid.

    Attributes:
        image: (4, X, Y, Z).
        targets: the probabilities of ET, TC and WT (3, X, Y, Z).
        trust: (1, X, Y, Z), each ``IGNORED``, ``PSEUDO_LABEL``, ``ADJACENT`` or ``ANNOTATED``.
    """

    image: torch.Tensor
    targets: torch.Tensor
    trust: torch.Tensor


class ExampleStore:
    """Keeps examples in temporary files, and reads only the patches, so memory does not grow with their number.

    Most patches lie at the tumour, and the others anywhere in the brain. In an annotated case, all lie on an annotated
    slice.
    """

    def __init__(self) -> None:
        self.shapes: list[torch.Size] = []
        self._centres: list[tuple[np.ndarray, np.ndarray]] = []
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    def __enter__(self) -> "ExampleStore":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def __len__(self) -> int:
        return len(self.shapes)

    def add(self, example: Example) -> int:
        """Keep an example, and return its row."""
        image, targets, trust = example
        packed = [image.half(), targets.mul(255).round().byte(), trust.byte()]
        torch.save([part.contiguous().cpu().clone() for part in packed], Path(self._folder.name, str(len(self))))
        self._centres.append(patch_centres(example))
        self.shapes.append(image.shape[1:])
        return len(self) - 1

    def read(self, row: int, box: Box, device: torch.device) -> Example:
        parts = torch.load(Path(self._folder.name, str(row)), mmap=True, weights_only=True)
        image, targets, trust = (part[box].to(device, copy=True) for part in parts)
        return Example(image.float(), targets / 255, trust)

    def draw(self, row: int, sides: Sequence[int], device: torch.device, rng: np.random.Generator) -> Example:
        """A patch of ``sides`` voxels, mirrored at random."""
        patch = self.read(row, box_at(draw_centre(self._centres[row], sides, rng), sides, self.shapes[row]), device)
        axes = [axis for axis in (1, 2, 3) if rng.random() < 0.5]
        return Example(*(part.flip(axes) for part in patch))


def draw_centre(centres: tuple[np.ndarray, np.ndarray], sides: Sequence[int], rng: np.random.Generator) -> list[int]:
    """Where a patch of ``sides`` is to lie, given an example's ``patch_centres``."""
    chosen, reach = centres[0 if rng.random() < _SHARE_AT_TUMOUR else 1], np.array(sides) // 5
    return (rng.choice(chosen) + rng.integers(-reach, reach + 1)).tolist()


def patch_centres(example: Example) -> tuple[np.ndarray, np.ndarray]:
    """The indices of some of an example's most trusted voxels: in the tumour, and anywhere in the brain."""
    image, targets, trust = example
    best = (trust == trust.max())[0]
    brain = best & image.bool().any(dim=0)
    anywhere = brain if brain.any() else best
    tumour = anywhere & (targets[2] > 0.5)
    return _sample_voxels(tumour if tumour.any() else anywhere), _sample_voxels(anywhere)


def degrade(image: torch.Tensor, strength: float, voxel_mm: float, rng: np.random.Generator) -> torch.Tensor:
    """``image`` (4, X, Y, Z) as a worse scan might show it; ``strength`` is from 0, which changes nothing, to 1."""
    brain = image != 0
    if rng.random() < 0.8 * strength:
        image = vary_acquisition(image, (voxel_mm,) * 3, rng)
    if rng.random() < 0.5 * strength:
        image = brighten(image[None], {"T1c": -rng.uniform(0, 0.6)})[0]
    gain, offset = torch.from_numpy(strength * rng.uniform(-0.2, 0.2, (2, len(image), 1, 1, 1))).to(image)
    return (image * gain.exp() + offset * image.std()) * brain


def _sample_voxels(mask: torch.Tensor) -> np.ndarray:
    """The indices of up to a few hundred of a mask's voxels, from all over it."""
    found = np.flatnonzero(mask.cpu().numpy())
    chosen = np.random.default_rng(0).choice(found, min(len(found), _MOST_CENTRES), replace=False)
    return np.column_stack(np.unravel_index(chosen, mask.shape))
