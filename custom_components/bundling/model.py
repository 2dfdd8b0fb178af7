"""A model is a bundle folder: a network, its weights, and what its inputs and outputs mean."""

import copy
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from monai.bundle import ConfigParser
from torch import nn

from custom_components.arguments import Location, checked
from custom_components.bundling.weights import load_weights
from custom_components.bundling.workflow import find_caller, literal_component
from custom_components.errors import InputError
from custom_components.files import file_hash
from custom_components.regions import REGIONS, SEQUENCES
from custom_components.transforms import Grid

FORMAT_VERSION = 1
#: The entry of ``metadata.json`` that holds what the bundle specification has no field for.
DECLARATION = "segmentation_model"
_BRATS_VOLUME_MM3 = 240 * 240 * 155


class Model:
    """A network with the grid that it works on.

    Attributes:
        network: takes ``SEQUENCES`` and gives the logits of ``REGIONS`` (3-D) or of the four levels (2-D).
        network_def: the config that builds it.
        metadata: the bundle's ``metadata.json``.
        location: the folder that it was read from, if it was.
    """

    def __init__(
        self, network: nn.Module, network_def: dict[str, Any], metadata: dict[str, Any], location: Path | None = None
    ) -> None:
        self.network, self.network_def, self.metadata, self.location = network, network_def, metadata, location
        declared = metadata[DECLARATION]
        self.grid = Grid(declared["size"], declared["spacing"], declared["size_multiple"])
        self.spatial_dims: int = declared["spatial_dims"]
        self.copes_with_missing: bool = declared["copes_with_missing_sequence"]

    @property
    def voxel_mm(self) -> float:
        """The mean side of the grid's voxels; for a resizing grid, on a BraTS volume."""
        if self.grid.spacing is None:
            return (_BRATS_VOLUME_MM3 / math.prod(self.grid.size)) ** (1 / 3)
        sides = [side for side in self.grid.spacing if side]
        return math.prod(sides) ** (1 / len(sides))

    def describe(self) -> dict[str, Any]:
        weights = self.location and file_hash(self.location / "models" / "model.pt")
        return {"weights_sha256": weights, "network_def": self.network_def, **self.metadata[DECLARATION]}


@checked
def load_model(
    source_bundle: Location,
    device: torch.device | str = "cpu",
    spatial_dims: int | None = None,
    bundle_root: Location | None = None,
) -> Model:
    """Read the model in a bundle folder.

    Args:
        source_bundle: the folder.
        device: where the network goes.
        spatial_dims: the kind of network that the caller needs, if it matters.
        bundle_root: the running bundle. If that is ``source_bundle``, overrides of its ``network_def`` apply.
    """
    root = Path(source_bundle)
    metadata = _read_metadata(root)
    if spatial_dims not in (None, found := metadata[DECLARATION]["spatial_dims"]):
        raise InputError(f"{root} holds a {found}-D model, and this step needs a {spatial_dims}-D one")
    if bundle_root is not None and root.resolve() == Path(bundle_root).resolve():
        parser = find_caller(ConfigParser)
    else:
        parser = ConfigParser(_read_inference_config(root))
    network_def = literal_component(parser, "network_def")
    network = _build(network_def)
    load_weights(network, root / "models" / "model.pt")
    return Model(network.to(device).eval(), network_def, metadata, root)


@checked
def model_to_train(
    bundle_root: Location,
    source_bundle: Location | None,
    size: Sequence[int],
    spacing: Sequence[float | None] | None,
    device: torch.device,
) -> Model:
    """The running config's ``network_def`` with fresh weights, or the model in ``source_bundle`` to fine-tune."""
    metadata = _read_metadata(Path(bundle_root))
    if source_bundle is not None:
        return load_model(source_bundle, device, metadata[DECLARATION]["spatial_dims"])
    network_def = literal_component(find_caller(ConfigParser), "network_def")
    multiple = math.prod(network_def.get("strides", [16]))
    metadata[DECLARATION] |= {"size": size, "spacing": spacing, "size_multiple": multiple}
    model = Model(_build(network_def).to(device), network_def, metadata)
    if any(side % multiple for side in model.grid.size[: model.spatial_dims]):
        raise InputError(f"size is {size}; this network needs multiples of {multiple}")
    probe = torch.zeros(2, len(SEQUENCES), *[2 * multiple] * model.spatial_dims, device=device)
    outputs = metadata["network_data_format"]["outputs"]["pred"]["num_channels"]
    try:
        with torch.no_grad():
            found = model.network.eval()(probe).shape[1] if "img_size" not in network_def else outputs
    except RuntimeError as error:
        raise InputError(
            f"network_def must take {len(SEQUENCES)} sequences in {model.spatial_dims}-D: {error}"
        ) from None
    if found != outputs:
        raise InputError(f"network_def has {found} outputs, and this bundle trains {outputs}")
    _expect_background(model.network, outputs)
    return model


def _expect_background(network: nn.Module, outputs: int) -> None:
    """Start the tumour's logits at its rarity, which spares training its slowest phase."""
    heads = [layer for layer in network.modules() if getattr(layer, "out_channels", None) == outputs]
    if heads and isinstance(bias := getattr(heads[-1], "bias", None), torch.Tensor):
        bias.data[-len(REGIONS) :] = -4


def _build(network_def: dict[str, Any]) -> nn.Module:
    return ConfigParser({"network": copy.deepcopy(network_def)}).get_parsed_content("network")


def _read_metadata(root: Path) -> dict[str, Any]:
    path = root / "configs" / "metadata.json"
    if not path.is_file():
        hint = f"; did you mean {root / 'bundle'}?" if (root / "bundle").is_dir() else ""
        raise InputError(f"{root} is not a bundle folder: it has no configs/metadata.json{hint}")
    try:
        metadata = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error
    if DECLARATION not in metadata:
        raise InputError(f"{path} has no {DECLARATION} entry, so the model's grid is unknown")
    if metadata[DECLARATION]["format_version"] > FORMAT_VERSION:
        raise InputError(f"{root} was written by a later release of this package; upgrade to use it")
    return metadata


def _read_inference_config(root: Path) -> dict[str, Any]:
    path = next(iter(sorted(root.glob("configs/inference.*"))), root / "configs" / "inference.yaml")
    try:
        config = ConfigParser.load_config_file(path)
    except (ValueError, OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if "network_def" not in config:
        raise InputError(f"{path} has no network_def")
    return config
