"""The transforms that make MONAI Label's reply."""

from collections.abc import Mapping
from typing import Any

from monai.data import MetaTensor
from monai.transforms import Transform

from custom_components.annotation import observe_scan
from custom_components.annotation.viewers import slicer_position
from custom_components.label_app.options import read_budget
from custom_components.label_app.stream import NOTE
from custom_components.metrics import estimate_reliability
from custom_components.metrics.confidence import SURE
from custom_components.models import Model
from custom_components.regions import activate
from custom_components.selection import create_selector
from custom_components.transforms import ToMaskd


class ToReplyd(Transform):
    """Turn the logits under ``pred`` into the ``brats2023`` label map that the metadata describes as ``label``.

    It lies on the grid of the requested file, and carries its affine. ``result`` gets the reliability and any notes.

    Args:
        sure: the model's, for the reliability.
    """

    def __init__(self, remove_specks: bool | None = None, sure: float = SURE) -> None:
        self.to_mask, self.sure = ToMaskd(remove_specks=remove_specks), sure

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan, logits = data["scan"], MetaTensor(data["pred"])
        label = self.to_mask({**data, "pred": logits.as_tensor()})["pred"].contiguous()
        estimate = estimate_reliability(activate(logits.as_tensor()[None]), data["voxel_ml"], sure=self.sure)
        notes = filter(None, [*scan.flags, *scan.notes, logits.meta.get(NOTE)])
        result = {"reliability": estimate.overall, "message": "; ".join(notes)}
        return {**data, "label": label, "pred": label[0], "result": result}


class ChooseSlicesd(Transform):
    """Choose among the slices of one case, from a ``FeatureInferer``'s output. The label map is their draft.

    ``result`` gets the ``axis`` and the ``slices``, most useful first, with their ``slicer_positions``. A request may
    set ``method`` and ``budget``.
    """

    def __init__(self, model: Model, remove_specks: bool | None = None, **settings: Any) -> None:
        self.model, self.to_reply = model, ToReplyd(remove_specks, model.sure)
        self.settings: dict[str, Any] = settings | {"budget": settings.get("budget") or 0.05}

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        chosen = {key: data[key] for key in self.settings if not isinstance(data.get(key, []), list)}
        if "budget" in chosen:
            chosen["budget"] = read_budget(chosen["budget"]) or self.settings["budget"]
        selector = create_selector(
            summaries=self.model.summaries, spacing=self.model.voxel_mm, **self.settings | chosen
        )
        observe_scan(selector, data["case"].name, data["scan"], data["image"], data["pred"])
        slices, axis = [choice.slice for choice in selector.select()], data["scan"].geometry.axial_axis
        reply = self.to_reply({**data, "pred": data["pred"]["logits"]})
        planes = reply["label"].as_tensor().movedim(axis + 1, 0)
        planes[[index for index in range(len(planes)) if index not in slices]] = 0
        positions = [slicer_position(data["scan"].geometry, index) for index in slices]
        reply["result"] |= {"axis": axis, "slices": slices, "slicer_positions": positions}
        return reply
