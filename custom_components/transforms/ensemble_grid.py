"""The grid on which an ensemble's answers meet: the scan's own box."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from monai.data import MetaTensor

from custom_components.cases import Scan
from custom_components.transforms.grid import AnyGrid, Placed
from custom_components.tta.committee import ORIGINAL, VIEWS


@dataclass(frozen=True)
class EnsemblePlacement(Placed):
    """A mask is cleaned up if that of any member would be."""

    removes_specks: bool
    keeps_to_brain: bool
    notes: tuple[str, ...]

    @property
    def scan_voxels(self) -> float:
        return 1.0

    def back(self, maps: torch.Tensor) -> torch.Tensor:
        return maps


@dataclass(frozen=True)
class EnsembleGrid:
    """Its image is the scan itself, which carries what each of ``grids`` makes of it."""

    grids: Sequence[AnyGrid]

    def __call__(self, scan: Scan) -> tuple[torch.Tensor, EnsemblePlacement]:
        views = [grid(scan) for grid in self.grids]
        image = MetaTensor(scan.image.clone())
        image.meta |= {VIEWS: views, ORIGINAL: scan.image}
        specks, brain = (any(getattr(own, rule) for _, own in views) for rule in ("removes_specks", "keeps_to_brain"))
        notes = tuple(dict.fromkeys(note for _, own in views for note in own.notes))
        return image, EnsemblePlacement(specks, brain, notes)
