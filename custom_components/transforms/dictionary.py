"""The dictionary transforms that a bundle's ``preprocessing`` and ``postprocessing`` are made of."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from custom_components.arguments import checked
from custom_components.cases import SCHEMES, Scan, read_label, read_scan
from custom_components.cases.discovery import case_of
from custom_components.cases.schemes import decode, encode
from custom_components.errors import CaseRefusedError, InputError, check_choice
from custom_components.imaging.shifts import SiteShift
from custom_components.imaging.specks import without_specks
from custom_components.regions import to_levels
from custom_components.transforms.grid import AnyGrid, Placed


class LoadCased(Transform):
    """Read the ``Case`` under ``case`` into a ``Scan`` under ``scan``.

    A request from MONAI Label has the path of one of the case's files under ``image`` instead.

    Args:
        allow_missing: admit a case that lacks one sequence.
        model_copes: whether the model declares that it can do without one.
        sequence_order: for a request that does not bring its own.
        accept_cases: the cases to flag rather than refuse when their content looks wrong: names, or ``all``.
    """

    @checked
    def __init__(
        self,
        allow_missing: bool = False,
        model_copes: bool = True,
        sequence_order: Any = None,
        accept_cases: Any = None,
    ) -> None:
        if allow_missing and not model_copes:
            raise InputError("allow_missing needs a model trained with sequence_dropout; this one does not declare it")
        self.allow_missing, self.sequence_order = allow_missing, sequence_order
        if accept_cases is not None and not isinstance(accept_cases, list | tuple):
            accept_cases = [accept_cases, *str(accept_cases).split(",")]  # One name may hold a comma itself.
        self.accepted = {str(name).strip() for name in accept_cases or ()}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        case = data.get("case") or case_of(Path(data["image"]), data.get("sequence_order") or self.sequence_order)
        scan = read_scan(case, self.allow_missing, accept=not self.accepted.isdisjoint({"all", case.name}))
        return {**data, "case": case, "scan": scan}


class SimulateSited(Transform):
    """Shift ``scan`` as a ``SiteShift`` would, if ``site`` is not None. A case's draws follow its name and ``seed``."""

    def __init__(self, site: Any, seed: int = 0) -> None:
        self.shift, self.seed = None if site is None else SiteShift(site), seed

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if self.shift is None:
            return dict(data)
        scan, seed = data["scan"], zlib.crc32(ascii((data["case"].name, self.seed)).encode())
        image = self.shift(scan.image, scan.geometry.spacing, seed)
        return {**data, "scan": replace(scan, image=image, notes=(*scan.notes, "under a simulated site shift"))}


class ToNetworkGridd(Transform):
    """Put ``scan`` on the network's grid as ``image`` (4, X, Y, Z), with its ``placement`` and ``voxel_ml``."""

    def __init__(self, grid: AnyGrid) -> None:
        self.grid = grid

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, placement = self.grid(data["scan"])
        scan = replace(data["scan"], notes=(*data["scan"].notes, *placement.notes))
        voxel_ml = scan.geometry.voxel_ml * placement.scan_voxels
        return {**data, "scan": scan, "image": image, "placement": placement, "voxel_ml": voxel_ml}


class ToExampled(Transform):
    """Read the label onto the network's grid, and keep only what training needs: ``image``, ``label``, ``spacing``."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan, placement = data["scan"], data["placement"]
        levels = torch.from_numpy(read_label(data["case"], scan.geometry)[scan.box].copy())
        spacing = [voxel * step for voxel, step in zip(scan.geometry.spacing, placement.steps, strict=True)]
        return {"image": data["image"], "label": placement.levels(levels), "spacing": spacing}


class ToMaskd(Transform):
    """Turn the logits under ``pred`` into a uint8 label map (1, ...) on the input file's own grid.

    It is a ``MetaTensor`` with that file's affine, so MONAI's transforms can follow. What they leave is the mask.

    Args:
        remove_specks: as for ``segment``.
    """

    @checked
    def __init__(self, output_scheme: str = "brats2023", remove_specks: bool | None = None) -> None:
        check_choice("output_scheme", output_scheme, SCHEMES)
        self.output_scheme, self.remove_specks = output_scheme, remove_specks

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan, scheme = data["scan"], self.output_scheme
        levels = segment(data["pred"], scan, data["placement"], self.remove_specks)
        mask = as_mask(scan.uncrop(encode(levels.numpy(), scheme)), data)
        return {**data, "pred": mask, "output_scheme": scheme, "remove_specks": self.remove_specks}


def as_mask(values: np.ndarray, data: Mapping[str, Any]) -> MetaTensor:
    """A label map of the whole grid of ``data``'s scan, from standard axes to the file's."""
    geometry = data["scan"].geometry
    voxels = torch.from_numpy(geometry.to_file(values).copy(order="F"))[None]
    meta = {"filename_or_obj": f"{data['case'].name}.nii.gz"} if "case" in data else {}
    return MetaTensor(voxels, affine=torch.from_numpy(geometry.file_affine), meta=meta)


def levels_of_mask(data: Mapping[str, Any]) -> np.ndarray:
    """The levels, in standard axes, of the mask that postprocessing has left under ``pred``."""
    geometry, scheme, values = data["scan"].geometry, data.get("output_scheme"), mask_values(data)
    if scheme is None or values.shape != geometry.header.get_data_shape()[:3]:
        raise InputError(
            f"postprocessing must leave one label map on the scan's grid, as ToMaskd does, not {values.shape}"
        )
    try:
        levels = decode(values.T, replace(data["case"], label=Path("pred"), label_scheme=scheme))
    except CaseRefusedError as error:
        raise InputError(f"postprocessing must keep to the values of output_scheme: {error}") from None
    return geometry.to_standard(levels.T)


def mask_values(data: Mapping[str, Any]) -> np.ndarray:
    """``pred`` as an array without its channel axis."""
    values = torch.as_tensor(data["pred"]).numpy(force=True)
    return values[0] if len(values) == 1 else values


def segment(logits: torch.Tensor, scan: Scan, placement: Placed, remove_specks: bool | None = None) -> torch.Tensor:
    """Logits (C, ...) on the network's grid to levels (X, Y, Z) in the scan's box.

    Args:
        remove_specks: leave out the small parts that the model doubts. None does, unless the model's format has its own
            definition of a mask.
    """
    probabilities = placement.probabilities(logits[None])
    levels = to_levels(probabilities)[0, 0].cpu() * (scan.brain if placement.keeps_to_brain else 1)
    if remove_specks is None:
        remove_specks = placement.removes_specks
    return without_specks(levels, probabilities[0], scan.geometry.voxel_ml) if remove_specks else levels
