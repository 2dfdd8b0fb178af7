"""A model: a network, its weights, and what its inputs and outputs mean. Ours is a bundle folder."""

import copy
import functools
import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import torch
import yaml
from monai.bundle import ConfigParser
from monai.inferers import Inferer
from torch import nn

from custom_components.errors import InputError
from custom_components.files import file_hash, write_bytes, write_folder, write_json, write_tensors, write_text
from custom_components.metrics.confidence import SURE, SURE_IN_2D
from custom_components.models.configs import stock_configs
from custom_components.models.weights import read_checkpoint
from custom_components.networks import AxialInferer
from custom_components.transforms import Grid
from custom_components.transforms.grid import Placed
from custom_components.tta import Adapter, create_adapter

FORMAT_VERSION = 1
#: The entry of ``metadata.json`` that holds what the bundle specification has no field for.
DECLARATION = "segmentation_model"
_DECLARED_KEYS = ("spatial_dims", "size", "spacing", "size_multiple", "copes_with_missing_sequence", "history")
#: MONAI Label offers every file in ``models`` as a model, so the other tensors lie elsewhere.
WEIGHTS, STREAM, SUMMARIES = "models/model.pt", "state/stream.pt", "state/source.pt"
CONFIDENCE = "state/confidence.pt"
#: A case's image on a model's grid, and where that lies.
View = tuple[torch.Tensor, Placed]
_BRATS_VOLUME_MM3 = 240 * 240 * 155
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
)


class Model:
    """A network with the grid that it works on. Models of other formats extend it, and callers need not know.

    Attributes:
        network: takes ``SEQUENCES`` and gives the logits of ``REGIONS`` (3-D) or of the four levels (2-D).
        network_def: the config that builds it.
        metadata: the bundle's ``metadata.json``.
        location: the folder, or the checkpoint file, that it was read from; None for fresh weights. An ensemble
            has a list.
        voxel_mm: the mean side of the grid's voxels; for a resizing grid, on a BraTS volume.
    """

    def __init__(
        self, network: nn.Module, network_def: dict[str, Any], metadata: dict[str, Any], location: Path | None = None
    ) -> None:
        self.network: Any = network
        self.network_def, self.metadata = network_def, metadata
        self.location: Any = location
        declared = metadata[DECLARATION]
        self.grid: Any = Grid(
            declared["size"], declared["spacing"], declared["size_multiple"], declared.get("fixed_size", False)
        )
        self.spatial_dims: int = declared["spatial_dims"]
        self.copes_with_missing: bool = declared["copes_with_missing_sequence"]
        sides = [side for side in self.grid.spacing or () if side]
        resized = _BRATS_VOLUME_MM3 / math.prod(self.grid.size)
        self.voxel_mm: float = math.prod(sides) ** (1 / len(sides)) if sides else resized ** (1 / 3)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def has_fixed_size(self) -> bool:
        """Whether the network takes images of one size only, and so no patches."""
        return self.grid.fixed

    @property
    def members(self) -> list["Model"]:
        """The models that learn, each by itself: this one, or those of an ensemble."""
        return [self]

    def views(self, data: Mapping[str, Any]) -> list[View]:
        """Of a case after ``ToNetworkGridd``, what each of the ``members`` sees."""
        return [(data["image"], data["placement"])]

    def adapter(self, method: str, **settings: Any) -> Adapter:
        """The test-time adaptation ``method``, told what it needs to know of this model."""
        defaults: dict[str, Any] = {"voxel_mm": self.voxel_mm, "summaries": self.summaries}
        if method == "vista":
            defaults["whole_images"] = self.has_fixed_size
        return create_adapter(method, **defaults | settings)

    def inferer(self) -> Inferer:
        """What runs the network on whole volumes (N, 4, X, Y, Z) of its grid, without adapting it."""
        return AxialInferer() if self.spatial_dims == 2 else Adapter()

    @functools.cached_property
    def summaries(self) -> dict[str, torch.Tensor]:
        """What training recorded of the source's cases; nothing, for a model from elsewhere."""
        return self._state(SUMMARIES).get("summaries", {})

    @functools.cached_property
    def sure(self) -> float:
        """The probability from which it counts as sure, for the reliability estimate. It is saved with the model."""
        return self._state(CONFIDENCE).get("sure", self._default_sure)

    @property
    def _default_sure(self) -> float:
        return SURE_IN_2D if self.spatial_dims == 2 else SURE

    @functools.cached_property
    def stream(self) -> dict[str, Any]:
        """The ``method`` that adapted this model, and its ``state``; nothing, if none did."""
        return self._state(STREAM)

    def stream_state(self, method: str) -> dict[str, Any] | None:
        """Where the stream stood when ``method`` adapted this model, if it did."""
        return self.stream["state"] if self.stream.get("method") == method else None

    def describe(self) -> dict[str, Any]:
        return self._hashes() | {"network_def": self.network_def, **self.metadata[DECLARATION]}

    def save(
        self,
        folder: Path,
        template: Path,
        step: str,
        weights: Mapping[str, torch.Tensor] | None = None,
        stream: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the model in its own format, whole or not at all. It holds no image, case name or path.

        Args:
            template: the bundle whose configs and licence a model of ours takes.
            step: one sentence on how the weights came about, which joins the model's history.
            weights: a state dict to save in place of the network's.
            stream: what a later run needs to continue adapting.
        """
        plain = {
            name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, value in (self.network.state_dict() if weights is None else weights).items()
        }
        with write_folder(folder) as partial:
            self.write_description(partial, template, step)
            self.write_weights(partial, plain)
            write_summaries(partial, self.summaries)
            if self.sure != self._default_sure:
                write_tensors(partial / CONFIDENCE, {"format_version": FORMAT_VERSION, "sure": self.sure})
            if stream is not None:
                write_tensors(partial / STREAM, stream)

    def write_description(self, folder: Path, template: Path, step: str) -> None:
        """Write all of a bundle but its weights: ``template``'s configs with this network, metadata and a card."""
        for name, text in stock_configs(template, self.network_def).items():
            write_text(folder / "configs" / name, text)
        for name in ("configs/logging.conf", "LICENSE"):
            write_bytes(folder / name, (template / name).read_bytes())

        metadata = copy.deepcopy(self.metadata)
        declared = metadata[DECLARATION]
        declared["history"].append(step)
        current = read_metadata(template)
        metadata |= {key: current[key] for key in ("name", "required_packages_version", "network_data_format")}
        metadata["data_source"] = " ".join(declared["history"])
        sides = self.grid.size if self.grid.fixed else [f"{multiple}*n" for multiple in self.grid.multiples]
        for tensor in itertools.chain(*(side.values() for side in metadata["network_data_format"].values())):
            tensor["spatial_shape"] = sides[: self.spatial_dims]
        metadata["description"] = f"A brain-tumour segmentation model. {step}"
        metadata.pop("eval_metrics", None)
        write_json(folder / "configs" / "metadata.json", metadata)
        card = _TEMPLATES.get_template("card.md").render(declared=declared, network_def=self.network_def)
        write_text(folder / "docs" / "README.md", card)

    def write_weights(self, folder: Path, weights: Mapping[str, torch.Tensor]) -> None:
        """Write a state dict of ``network`` as this format keeps it."""
        write_tensors(folder / WEIGHTS, weights)

    def _state(self, name: str) -> dict[str, Any]:
        if self.location is None or not (path := self.location / name).is_file():
            return {}
        state = read_checkpoint(path)
        check_format(state, path)
        return state

    def _hashes(self) -> dict[str, Any]:
        if self.location is None or self.location.is_file():
            return {"weights_sha256": file_hash(self.location) if self.location else None}
        files = {"weights_sha256": WEIGHTS, "stream_sha256": STREAM, "summaries_sha256": SUMMARIES}
        return {key: file_hash(path) for key, name in files.items() if (path := self.location / name).exists()}


def write_summaries(bundle: Path, summaries: Mapping[str, torch.Tensor]) -> None:
    if summaries:
        write_tensors(bundle / SUMMARIES, {"format_version": FORMAT_VERSION, "summaries": dict(summaries)})


def read_metadata(root: Path) -> dict[str, Any]:
    path = root / "configs" / "metadata.json"
    if not path.is_file():
        near = [*root.glob("bundle"), *sorted(plans.parent for plans in root.glob("*/plans.json"))]
        hint = f"; did you mean {' or '.join(map(str, near))}?" if near else ""
        if (root / "plans.pkl").exists():
            hint = "; it is from nnU-Net v1, and only v2 is supported"
        raise InputError(f"{root} is not a bundle folder: it has no configs/metadata.json{hint}")
    try:
        metadata = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error
    if DECLARATION in metadata:
        check_format(metadata[DECLARATION], path)
        if missing := [key for key in _DECLARED_KEYS if key not in metadata[DECLARATION]]:
            raise InputError(f"{DECLARATION} in {path} lacks {', '.join(missing)}")
    return metadata


def check_format(content: Any, path: Path) -> None:
    """Refuse the ``content`` of one of this package's files unless this release can read it."""
    if not isinstance(content, dict) or not isinstance(version := content.get("format_version", 0), int):
        raise InputError(f"{path} is damaged: expected a mapping with a whole number as its format_version")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release of this package; upgrade to use it")


def inference_config(root: Path) -> tuple[Path, dict[str, Any]]:
    """A bundle's inference config, in YAML or JSON: its path and its content."""
    options = [root / "configs" / f"inference.{extension}" for extension in ("yaml", "yml", "json")]
    path = next(filter(Path.is_file, options), options[0])
    try:
        return path, dict(ConfigParser.load_config_file(path))
    except (ValueError, TypeError, OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
