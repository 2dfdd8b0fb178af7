"""Writing a trained or adapted model as a complete bundle folder."""

import copy
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import torch
import yaml

from custom_components.bundling.model import DECLARATION, Model
from custom_components.files import partial_path, write_json, write_tensors, write_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
)
_NETWORK_DEF = re.compile(r"^network_def:\n(?:[ -].*\n)*", re.MULTILINE)


def write_bundle(
    folder: Path,
    template: Path,
    model: Model,
    weights: Mapping[str, torch.Tensor],
    step: str,
    state: Mapping[str, Any] | None = None,
) -> None:
    """Write ``model`` with ``weights`` as a bundle that runs like ``template``. It holds no image, case name or path.

    Args:
        folder: where it goes, whole or not at all.
        template: the bundle whose configs and licence it takes.
        model: gives the network and the metadata.
        weights: the state dict.
        step: one sentence on how the weights came about, which joins the model's history.
        state: what a later run needs to go on adapting.
    """
    partial = partial_path(folder)
    shutil.rmtree(partial, ignore_errors=True)
    block = yaml.safe_dump({"network_def": model.network_def}, sort_keys=False, default_flow_style=None, width=120)
    if len(block.splitlines()) == 1:
        block = yaml.safe_dump({"network_def": model.network_def}, sort_keys=False)
    for config in [*template.glob("configs/*.yaml"), *template.glob("configs/logging.conf")]:
        text = _NETWORK_DEF.sub(lambda _: block, config.read_text(encoding="utf-8"))
        write_text(partial / "configs" / config.name, text)
    shutil.copyfile(template / "LICENSE", partial / "LICENSE")

    metadata = copy.deepcopy(model.metadata)
    declared = metadata[DECLARATION]
    declared["history"] = [*(declared["history"] if model.location else []), step]
    metadata["data_source"] = " ".join(declared["history"])
    metadata["description"] = f"A brain-tumour segmentation model. {step}"
    metadata.pop("eval_metrics", None)
    write_json(partial / "configs" / "metadata.json", metadata)
    card = _TEMPLATES.get_template("card.md").render(declared=declared, network_def=model.network_def)
    write_text(partial / "docs" / "README.md", card)

    plain = {name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in weights.items()}
    write_tensors(partial / "models" / "model.pt", plain)
    if state is not None:
        write_tensors(partial / "state" / "stream.pt", state)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
