"""Reading a mask, and what a case's record says of it: volumes, lesions, scores and a picture."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from custom_components.cases import Case, Geometry, Scan, read_label
from custom_components.errors import CaseRefusedError
from custom_components.metrics import count_lesions, score_regions
from custom_components.regions import REGIONS
from custom_components.reports import case_figure


def read_mask(path: Path, scheme: str, case: Case, geometry: Geometry) -> np.ndarray:
    """The levels of a model's mask or a draft, on the case's grid."""
    return read_label(replace(case, label=path, label_scheme=scheme), geometry, is_predicted=True)


def describes(record: Mapping[str, Any], contents: list[str]) -> bool:
    """Whether the record is of the mask and label with these keys, and has every fact. Older ones lack lesions."""
    return record.get("describes") == contents and "lesions" in record


def mask_facts(
    case: Case, scan: Scan, masks: Mapping[str, np.ndarray], maps: Mapping[str, torch.Tensor]
) -> tuple[dict[str, Any], bytes]:
    """The entries for a record, and the picture.

    Args:
        masks: levels on the scan's whole grid, in standard axes: ``after``, and perhaps ``before``.
        maps: values from 0 to 1 in the scan's box, to show by their captions.
    """
    facts: dict[str, Any] = {"scores": None, "mean_dice": None, "unscored": None}
    try:
        truth = read_label(case, scan.geometry)
    except CaseRefusedError as error:
        facts["unscored"] = f"not scored: {error}"
    else:
        scores = {stage: score_regions(levels, truth, scan.geometry.spacing) for stage, levels in masks.items()}
        facts["scores"] = {
            stage: {region: values._asdict() for region, values in regions.items()} for stage, regions in scores.items()
        }
        facts["mean_dice"] = {stage: fmean(one.dice for one in regions.values()) for stage, regions in scores.items()}
        masks = {**masks, "truth": truth}
    facts["volumes"] = {stage: _volumes(levels, scan) for stage, levels in masks.items()}
    facts["lesions"] = count_lesions(masks["after"] > 0, scan.geometry.spacing)
    boxed = {stage: levels[scan.box] for stage, levels in masks.items()}
    picture, facts["panels"] = case_figure(
        scan.image.numpy(), scan.geometry.spacing, boxed, {name: one.numpy() for name, one in maps.items()}
    )
    return facts, picture


def _volumes(levels: np.ndarray, scan: Scan) -> dict[str, float]:
    return {name: int(np.count_nonzero(levels >= level)) * scan.geometry.voxel_ml for name, level in REGIONS.items()}
