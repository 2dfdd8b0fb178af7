"""Writing a trained or adapted model as a complete bundle folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from custom_components.bundling.model import STREAM, WEIGHTS, Model
from custom_components.files import partial_path, write_tensors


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
        model: gives the network and the metadata.
        weights: the state dict.
        step: one sentence on how the weights came about, which joins the model's history.
        stream: what a later run needs to go on adapting.
    """
    partial = partial_path(folder)
    shutil.rmtree(partial, ignore_errors=True)
    model.write_description(partial, template, step)
    plain = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in model.own_weights(weights).items()
    }
    write_tensors(partial / WEIGHTS, plain)
    if stream is not None:
        write_tensors(partial / STREAM, stream)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
