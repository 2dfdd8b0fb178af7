"""A model is a bundle folder: a network, its weights, and what its inputs and outputs mean."""

import copy
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import torch
import yaml
from monai.bundle import ConfigParser
from torch import nn

from custom_components.errors import InputError
from custom_components.files import file_hash, write_bytes, write_json, write_text
from custom_components.transforms import Grid

FORMAT_VERSION = 1
#: The entry of ``metadata.json`` that holds what the bundle specification has no field for.
DECLARATION = "segmentation_model"
#: MONAI Label offers every file in ``models`` as a model, so the stream's state lies elsewhere.
WEIGHTS, STREAM = "models/model.pt", "state/stream.pt"
_BRATS_VOLUME_MM3 = 240 * 240 * 155
_NETWORK_DEF = re.compile(r"^network_def:\n(?:[ -].*\n)*", re.MULTILINE)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
)


class Model:
    """A network with the grid that it works on.

    Attributes:
        network: takes ``SEQUENCES`` and gives the logits of ``REGIONS`` (3-D) or of the four levels (2-D).
        network_def: the config that builds it.
        metadata: the bundle's ``metadata.json``.
        location: the folder, or the checkpoint file, that it was read from; None for fresh weights.
        voxel_mm: the mean side of the grid's voxels; for a resizing grid, on a BraTS volume.
    """

    def __init__(
        self, network: nn.Module, network_def: dict[str, Any], metadata: dict[str, Any], location: Path | None = None
    ) -> None:
        self.network: Any = network
        self.network_def, self.metadata, self.location = network_def, metadata, location
        declared = metadata[DECLARATION]
        self.grid: Any = Grid(declared["size"], declared["spacing"], declared["size_multiple"])
        self.spatial_dims: int = declared["spatial_dims"]
        self.copes_with_missing: bool = declared["copes_with_missing_sequence"]
        sides = [side for side in self.grid.spacing or () if side]
        resized = _BRATS_VOLUME_MM3 / math.prod(self.grid.size)
        self.voxel_mm: float = math.prod(sides) ** (1 / len(sides)) if sides else resized ** (1 / 3)

    def describe(self) -> dict[str, Any]:
        return self._hashes() | {"network_def": self.network_def, **self.metadata[DECLARATION]}

    def write_description(self, folder: Path, template: Path, step: str) -> None:
        """Write all of a bundle but its weights: ``template``'s configs with this network, metadata and a card."""
        block = yaml.safe_dump({"network_def": self.network_def}, sort_keys=False, default_flow_style=False)
        for config in [*template.glob("configs/*.yaml"), *template.glob("configs/logging.conf")]:
            text = _NETWORK_DEF.sub(lambda _: block, config.read_text(encoding="utf-8"))
            write_text(folder / "configs" / config.name, text)
        write_bytes(folder / "LICENSE", (template / "LICENSE").read_bytes())

        metadata = copy.deepcopy(self.metadata)
        declared = metadata[DECLARATION]
        declared["history"].append(step)
        metadata |= {"name": read_metadata(template)["name"], "data_source": " ".join(declared["history"])}
        metadata["description"] = f"A brain-tumour segmentation model. {step}"
        metadata.pop("eval_metrics", None)
        write_json(folder / "configs" / "metadata.json", metadata)
        card = _TEMPLATES.get_template("card.md").render(declared=declared, network_def=self.network_def)
        write_text(folder / "docs" / "README.md", card)

    def own_weights(self, weights: Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor]:
        """A state dict of ``network`` as the bundle's ``model.pt`` holds it."""
        return weights

    def _hashes(self) -> dict[str, Any]:
        if self.location is None or self.location.is_file():
            return {"weights_sha256": self.location and file_hash(self.location)}
        files = {"weights_sha256": self.location / WEIGHTS, "stream_sha256": self.location / STREAM}
        return {key: file_hash(path) for key, path in files.items() if path.exists()}


def read_metadata(root: Path) -> dict[str, Any]:
    path = root / "configs" / "metadata.json"
    if not path.is_file():
        hint = f"; did you mean {root / 'bundle'}?" if (root / "bundle").is_dir() else ""
        raise InputError(f"{root} is not a bundle folder: it has no configs/metadata.json{hint}")
    try:
        metadata = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error
    if metadata.get(DECLARATION, {}).get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{root} was written by a later release of this package; upgrade to use it")
    return metadata


def inference_config(root: Path) -> tuple[Path, dict[str, Any]]:
    """A bundle's inference config, in YAML or JSON: its path and its content."""
    options = [root / "configs" / f"inference.{extension}" for extension in ("yaml", "yml", "json")]
    path = next(filter(Path.is_file, options), options[0])
    try:
        return path, dict(ConfigParser.load_config_file(path))
    except (ValueError, TypeError, OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
