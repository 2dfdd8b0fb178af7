"""Several models as one."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import nn

from custom_components.errors import InputError
from custom_components.files import read_json, write_folder, write_json
from custom_components.models.model import FORMAT_VERSION, Model, View, check_format
from custom_components.transforms.ensemble_grid import EnsembleGrid
from custom_components.tta import Adapter
from custom_components.tta.committee import VIEWS, Committee

#: In a saved ensemble's folder, it lists the models' folders.
LISTING = "ensemble.json"


class Ensemble(Model):
    """3-D models of any kinds, whose probabilities are averaged on the scan's grid. Each learns by itself.

    Where a selector needs features, they are the first model's.
    """

    spatial_dims, has_fixed_size = 3, False

    def __init__(self, models: Sequence[Model]) -> None:
        self._members = [member for model in models for member in model.members]
        self.location = [member.location for member in self.members]
        self.network = nn.ModuleList(member.network for member in self.members)
        self.grid = EnsembleGrid([member.grid for member in self.members])
        self.copes_with_missing = all(member.copes_with_missing for member in self.members)
        self.voxel_mm = fmean(member.voxel_mm for member in self.members)
        self.sure = fmean(member.sure for member in self.members)
        self.summaries = self.members[0].summaries

    @property
    def members(self) -> list[Model]:
        return self._members

    def views(self, data: Mapping[str, Any]) -> list[View]:
        return data["image"].meta[VIEWS]

    def adapter(self, method: str, **settings: Any) -> Adapter:
        return Committee([member.adapter(method, **settings) for member in self.members])

    def inferer(self) -> Adapter:
        return self.adapter("none")

    @functools.cached_property
    def stream(self) -> dict[str, Any]:
        return next((member.stream for member in self.members if member.stream), {})

    def stream_state(self, method: str) -> dict[str, Any] | None:
        states = [member.stream_state(method) for member in self.members]
        seen = [state["cases_seen"] for state in states if state]
        return {"cases_seen": max(seen), "members": states} if seen else None

    def describe(self) -> dict[str, Any]:
        described = [member.describe() for member in self.members]
        hashes = {
            key: hashlib.sha256(repr([one.get(key) for one in described]).encode()).hexdigest()
            for key in ("weights_sha256", "stream_sha256")
        }
        return hashes | {"network_def": described[0].get("network_def"), "members": described}

    def save(
        self,
        folder: Path,
        template: Path,
        step: str,
        weights: Mapping[str, torch.Tensor] | None = None,
        stream: Mapping[str, Any] | None = None,
    ) -> None:
        """Each model goes into a folder of its own kind, which also works alone."""
        weights = self.network.state_dict() if weights is None else weights
        names = [f"model_{index + 1}" for index in range(len(self.members))]
        with write_folder(folder) as partial:
            for index, (name, member) in enumerate(zip(names, self.members, strict=True)):
                prefix = f"{index}."
                own = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
                state = None if stream is None else {**stream, "state": stream["state"]["members"][index]}
                member.save(partial / name, template, step, own, state)
            write_json(partial / LISTING, {"format_version": FORMAT_VERSION, "models": names})


def listed_models(root: Path) -> list[Path]:
    """The folders of a saved ensemble."""
    listing = read_json(root / LISTING)
    names = listing.get("models") if isinstance(listing, dict) else None
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'{root / LISTING} must list the folders, as in {{"models": ["model_1", "model_2"]}}')
    check_format(listing, root / LISTING)
    if nested := [name for name in names if (root / name / LISTING).exists()]:
        raise InputError(f"{root / LISTING} lists {nested[0]!r}, an ensemble itself; list its models instead")
    return [root / name for name in names]
