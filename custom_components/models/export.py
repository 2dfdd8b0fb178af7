"""Writing a trained or adapted model as a complete bundle folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from custom_components.files import write_folder, write_tensors
from custom_components.models.model import FORMAT_VERSION, STREAM, SUMMARIES, WEIGHTS, Model


def write_bundle(
    folder: Path,
    template: Path,
    model: Model,
    weights: Mapping[str, torch.Tensor],
    step: str,
    stream: Mapping[str, Any] | None = None,
) -> None:
    """Write ``model`` with ``weights`` as a bundle that runs like ``template``. It holds no image, case name or path.

    Args:
        folder: where it goes, whole or not at all.
        template: the bundle whose configs and licence it takes.
        model: gives the network, the metadata and the source's summaries.
        weights: the state dict.
        step: one sentence on how the weights came about, which joins the model's history.
        stream: what a later run needs to go on adapting.
    """
    plain = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in model.own_weights(weights).items()
    }
    with write_folder(folder) as partial:
        model.write_description(partial, template, step)
        write_tensors(partial / WEIGHTS, plain)
        write_summaries(partial, model.summaries)
        if stream is not None:
            write_tensors(partial / STREAM, stream)


def write_summaries(folder: Path, summaries: Mapping[str, torch.Tensor]) -> None:
    if summaries:
        write_tensors(folder / SUMMARIES, {"format_version": FORMAT_VERSION, "summaries": dict(summaries)})
