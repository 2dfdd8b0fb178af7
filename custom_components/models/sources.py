"""Where a run's model comes from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from custom_components.arguments import Location, checked, paths
from custom_components.errors import InputError
from custom_components.models.ensemble import LISTING, Ensemble, listed_models
from custom_components.models.foreign import ForeignModel
from custom_components.models.model import DECLARATION, WEIGHTS, Model, inference_config, read_metadata
from custom_components.models.nnunet import NNUNetModel, results_folder
from custom_components.models.parsing import build_network, literal_component
from custom_components.models.weights import load_weights
from custom_components.runtime import pick_device

#: The VISTA paper's source model, which a bare checkpoint is taken for.
PAPER_NETWORK = {
    "_target_": "monai.networks.nets.UNet",
    **{"spatial_dims": 3, "in_channels": 4, "out_channels": 3, "num_res_units": 2, "norm": "batch", "act": "relu"},
    **{"channels": [32, 64, 128, 256, 512], "strides": [2, 2, 2, 2]},
}
PAPER_GRID = {"size": [160, 192, 160], "spacing": None, "size_multiple": 16}


@checked
def load_model(
    source_bundle: Any,
    device: torch.device | str = "cpu",
    spatial_dims: int | None = None,
    bundle_root: Location | None = None,
    network_def: Mapping[str, Any] | None = None,
    nnunet_mirroring: bool | None = None,
) -> Model:
    """Read a model.

    Args:
        source_bundle: a bundle folder, this project's or another's; an nnU-Net results folder, or a fold of it; a
            checkpoint of the VISTA paper's U-Net; or a list of those, as an ensemble.
        device: where the network goes; ``auto`` is a GPU if there is one.
        spatial_dims: the kind of network that the caller needs, if it matters.
        bundle_root: the running bundle.
        network_def: the running config's, with any overrides. It applies if ``source_bundle`` is ``bundle_root``.
        nnunet_mirroring: False has an nnU-Net model skip the mirror images, as its ``--disable_tta`` does.
    """
    roots, device = _model_paths(source_bundle), pick_device(device)
    if len(roots) > 1 and spatial_dims == 2:
        raise InputError("an ensemble is made of 3-D models, and this step needs one 2-D model")
    dims = 3 if len(roots) > 1 else spatial_dims
    models = [_load(root, device, dims, bundle_root, network_def, nnunet_mirroring is not False) for root in roots]
    return Ensemble(models) if len(models) > 1 else models[0]


def _model_paths(source_bundle: Any) -> list[Path]:
    """A command line leaves ``a,b`` and ``[a/b, c]`` as text."""
    if isinstance(source_bundle, str) and "," in source_bundle and not Path(source_bundle).expanduser().exists():
        source_bundle = [name.strip() for name in source_bundle.strip("[]").split(",")]
    if not (roots := paths("source_bundle", source_bundle)):
        raise InputError("source_bundle is empty; give a model's folder")
    return [path for root in roots for path in (listed_models(root) if (root / LISTING).is_file() else [root])]


def _load(
    root: Path,
    device: torch.device,
    spatial_dims: int | None,
    bundle_root: Location | None,
    network_def: Mapping[str, Any] | None,
    mirrors: bool,
) -> Model:
    results = results_folder(root)
    metadata = {}
    if not results:
        metadata = _checkpoint_metadata(root, bundle_root) if root.is_file() else read_metadata(root)
    found = metadata.get(DECLARATION, {}).get("spatial_dims", 3)
    if spatial_dims not in (None, found):
        raise InputError(f"{root} holds a {found}-D model, and this step needs a {spatial_dims}-D one")
    if results:
        return NNUNetModel(results, root, device, mirrors)
    if DECLARATION not in metadata:
        return ForeignModel(root, metadata, device)
    if root.is_file():
        network_def = PAPER_NETWORK
    elif network_def is None or bundle_root is None or root.resolve() != Path(bundle_root).resolve():
        path, config = inference_config(root)
        if "network_def" not in config:
            raise InputError(f"{path} has no network_def")
        network_def = literal_component(config, "network_def")
    network = build_network(network_def)
    load_weights(network, root if root.is_file() else root / WEIGHTS)
    return Model(network.to(device).eval(), dict(network_def), metadata, root)


def _checkpoint_metadata(path: Path, bundle_root: Location | None) -> dict[str, Any]:
    if bundle_root is None or path.suffix not in (".pt", ".pth", ".ckpt"):
        raise InputError(f"{path} is a file; give the bundle's folder")
    metadata = read_metadata(Path(bundle_root))
    history = ["A checkpoint of the VISTA paper's U-Net, trained elsewhere."]
    metadata[DECLARATION] |= PAPER_GRID | {"spatial_dims": 3, "copes_with_missing_sequence": False, "history": history}
    return metadata
