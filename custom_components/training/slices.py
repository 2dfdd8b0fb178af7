"""A site's axial slices on the network's grid: the few with annotations, and the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from custom_components.annotation import Annotations
from custom_components.arguments import Natural, Weight, checked
from custom_components.cases import Case
from custom_components.cases.loading import load_cases
from custom_components.errors import InputError
from custom_components.training.batches import fit
from custom_components.transforms import Grid


class SiteSlices:
    """Reads the cases' scans, and none of their labels.

    Args:
        annotations: None, for a method that needs none, leaves every slice unlabelled.
        cache_gb: the memory for unlabelled slices. Beyond it each case gives an equal, random share.

    Attributes:
        images: the annotated slices (N, 4, X, Y), and ``levels`` (N, 1, X, Y) their labels.
        cases: the name of each annotated slice's case.
        unlabelled: other slices that hold brain, as float16.
        refusals: the cases left out, with the reasons.
    """

    @checked
    def __init__(
        self,
        data: Sequence[Case],
        transform: Callable[[Any], Any],
        grid: Grid,
        annotations: Annotations | None,
        cache_gb: Weight = 2.0,
        seed: Natural = 0,
    ) -> None:
        annotated = {} if annotations is None else annotations.require()
        size, rng = grid.size[:2], np.random.default_rng(seed)
        share = max(1, int(cache_gb * 1e9 / (8 * size[0] * size[1] * len(data))))
        images, levels, self.unlabelled = [], [], list[torch.Tensor]()
        self.refusals: dict[str, str] = {}
        self.cases, self.seed = list[str](), seed
        for item in tqdm(load_cases(data, transform), "reading", len(data), unit="case", delay=2):
            if "refusal" in item:
                self.refusals[item["case"].name] = item["refusal"]
                continue
            if item["scan"].flags:
                continue
            scan, slices = item["scan"], fit(item["image"].movedim(3, 0), size)
            free = slices.flatten(1).any(dim=1)
            for index, plane in sorted(annotated.get(item["case"].name, {}).items()):
                row = scan.geometry.axial_index(index) - scan.box[2].start
                if 0 <= row < len(slices):
                    in_box = torch.from_numpy(plane[scan.box[:2]].copy())[..., None]
                    on_grid = item["placement"].of_slices(1).levels(in_box)
                    images.append(slices[row].clone())
                    levels.append(fit(on_grid[..., 0], size))
                    self.cases.append(item["case"].name)
                    free[row] = False
            self.unlabelled += slices[rng.permutation(free.nonzero()[:, 0].numpy())[:share]].half().unbind()
        if annotations is None:
            if not self.unlabelled:
                raise InputError(f"no case can be read; refused: {self.refusals}")
            self.images, self.levels = torch.empty(0, 4, *size), torch.empty(0, 1, *size, dtype=torch.uint8)
            return
        if not images:
            raise InputError(f"no annotated slice shows brain in a case that can be read; refused: {self.refusals}")
        self.images, self.levels = torch.stack(images), torch.stack(levels)
