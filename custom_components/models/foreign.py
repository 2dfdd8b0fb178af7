"""Models from elsewhere: any MONAI bundle for this task."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.transforms import Compose, ConcatItemsd, EnsureChannelFirstd, LoadImaged, Spacingd, ToDeviced

from custom_components.errors import InputError
from custom_components.files import file_hash, write_bytes
from custom_components.models.configs import PUBLIC, foreign_config
from custom_components.models.model import WEIGHTS, Model, inference_config
from custom_components.models.weights import load_weights
from custom_components.networks import WrappedNetwork
from custom_components.transforms.foreign_grid import ForeignGrid

#: The reader has done what these do.
_LOADERS = (LoadImaged, EnsureChannelFirstd, ConcatItemsd, ToDeviced)


class ForeignModel(Model):
    """A bundle's own ``network_def``, ``preprocessing`` and ``inferer``, with its metadata's channel names."""

    spatial_dims, copes_with_missing, has_fixed_size = 3, False, False

    def __init__(self, root: Path, metadata: dict[str, Any], device: torch.device | str) -> None:
        self.location: Path = root
        self.config_path, config = inference_config(root)
        sequences, outputs = (_channels(root, metadata, side) for side in ("inputs", "outputs"))
        parser = ConfigParser(config | {"bundle_root": str(root), "device": torch.device(device)})
        sys.path.insert(1, str(root))  # as the runner does, for a bundle's own scripts
        try:
            network = self._build(parser, "network_def", "network")
            preprocessing, inferer = self._build(parser, "preprocessing"), self._build(parser, "inferer")
        finally:
            sys.path.remove(str(root))
        load_weights(network, root / WEIGHTS)
        try:
            self.network = WrappedNetwork(network, sequences, outputs, inferer).to(device).eval()
        except InputError as error:
            raise InputError(f"channel_def in {root / 'configs' / 'metadata.json'}: {error}") from None

        steps = list(Compose(preprocessing).flatten().transforms)
        self._check_activation(config)
        for step in steps:
            if isinstance(step, LoadImaged) and tuple(step.keys)[:1] != ("image",):
                raise InputError(f"{self.config_path} loads {step.keys}; its preprocessing must load one key, image")
        after_loading = [step for step in steps if not isinstance(step, _LOADERS)]
        self.grid = ForeignGrid(after_loading, self.network.input_order, self.network.outputs.are_classes)
        spacings = [step.spacing_transform.pixdim for step in steps if isinstance(step, Spacingd)]
        self.voxel_mm = float(abs(spacings[-1]).mean()) if spacings else 1.0

    def describe(self) -> dict[str, Any]:
        channels = {"inputs": self.network.input_order, "outputs": self.network.outputs.order}
        return self._hashes() | {"config_sha256": file_hash(self.config_path), **channels}

    def write_description(self, folder: Path, template: Path, step: str) -> None:
        """The bundle's own files, without the others in ``configs``, which may list cases."""
        root = self.location
        for pattern in PUBLIC:
            for path in filter(Path.is_file, root.glob(pattern)):
                write_bytes(folder / path.relative_to(root), path.read_bytes())
        write_bytes(folder / "configs" / self.config_path.name, foreign_config(*inference_config(root)))
        card = folder / "docs" / "README.md"
        write_bytes(card, (card.read_bytes() if card.exists() else b"") + f"\n\n{step}\n".encode())

    def write_weights(self, folder: Path, weights: Mapping[str, torch.Tensor]) -> None:
        super().write_weights(folder, {name.removeprefix("network."): value for name, value in weights.items()})

    def _build(self, parser: ConfigParser, *keys: str) -> Any:
        key = next((key for key in keys if key in parser), None)
        if key is None:
            raise InputError(f"{self.config_path} has no {keys[0]}; add it, so that the model runs as it was meant to")
        try:
            return parser.get_parsed_content(key)
        except Exception as error:  # It is the bundle's own code that runs here.
            raise InputError(f"{key} in {self.config_path} cannot be built: {error.__cause__ or error}") from None

    def _check_activation(self, config: Mapping[str, Any]) -> None:
        postprocessing, outputs = str(config.get("postprocessing")).lower(), self.network.outputs.count
        wrong = "sigmoid" if self.network.outputs.are_classes else "softmax"
        if f"'{wrong}': true" in postprocessing:
            raise InputError(
                f"{self.config_path} applies a {wrong} to {outputs} outputs; three regions take a sigmoid, and four "
                "classes a softmax"
            )


def _channels(root: Path, metadata: Mapping[str, Any], side: str) -> list[str]:
    try:
        tensors = metadata["network_data_format"][side]
        names = (tensors.get("image") or tensors.get("pred") or next(iter(tensors.values())))["channel_def"]
        return [names[str(index)] for index in range(len(names))]
    except (KeyError, TypeError, AttributeError, StopIteration):
        raise InputError(
            f"{root / 'configs' / 'metadata.json'} does not say what the network's {side} are; give each channel's "
            f'number and name under network_data_format, {side}, channel_def, such as {{"0": "T1c", ...}}'
        ) from None
