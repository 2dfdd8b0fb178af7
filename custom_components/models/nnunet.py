"""Models from nnU-Net v2: a results folder, with one fold or several."""

import hashlib
import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from custom_components.errors import InputError
from custom_components.files import digest, file_hash, read_json, write_json, write_tensors, write_text
from custom_components.models.model import Model
from custom_components.models.plans import Plan, channel_names, output_names
from custom_components.models.weights import check_weights, read_checkpoint
from custom_components.networks import WrappedNetwork
from custom_components.networks.windows import MirroredWindows
from custom_components.tta import Adapter

logger = logging.getLogger(__name__)
FINAL, BEST = "checkpoint_final.pth", "checkpoint_best.pth"
#: What prediction needs of ``dataset.json``. The rest may list the training cases.
_DATASET_KEYS = ("channel_names", "modality", "labels", "regions_class_order", "file_ending", "orientation")
_FOLD = re.compile(r"fold_(\d+|all)")
_STOCK_TRAINER = re.compile(r"nnUNetTrainer(BN|DA5)?(_\d+epochs?)?(_?NoMirroring)?")
_CARD = "README.md"
_CARD_START = "# Brain-tumour segmentation model\n\nAn nnU-Net v2 results folder. For research; not a medical device.\n"


def results_folder(path: Path) -> Path | None:
    """The results folder that ``path`` is, or of which it is a fold or a checkpoint."""
    fold = path.absolute().parent if path.is_file() else path.absolute()
    root = fold.parent if _FOLD.fullmatch(fold.name) else path
    is_results = root.is_dir() and ((root / "plans.json").exists() or any(root.glob("fold_*/checkpoint_*.pth")))
    return root if is_results else None


class NNUNetModel(Model):
    """Gives the masks of ``nnUNetv2_predict``, and is saved as a results folder.

    Args:
        root: the results folder.
        chosen: ``root`` for all of its folds, or one fold's folder or checkpoint.
        mirrors: average the mirror images that the model was trained for.
    """

    spatial_dims, copes_with_missing, has_fixed_size = 3, False, False

    def __init__(self, root: Path, chosen: Path, device: torch.device | str, mirrors: bool = True) -> None:
        self.location: Path = root
        self.plans, self.dataset = (read_json(root / name) for name in ("plans.json", "dataset.json"))
        self.paths = _checkpoints(root, chosen)
        self.checkpoints = [_read(path) for path in self.paths]
        try:
            self._build(mirrors)
        except InputError as error:
            raise InputError(f"the nnU-Net model {root} cannot be used: {error}") from None
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, ZeroDivisionError, RuntimeError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"plans.json or dataset.json in {root} is not as nnU-Net v2 writes it: {fault}") from None
        self.network.to(device).eval()
        if chosen != root and self.paths != _checkpoints(root, root, quiet=True):
            self.stream = {}  # The saved state belongs to other weights.

    def _build(self, mirrors: bool) -> None:
        first = self.checkpoints[0]
        if len({(one["trainer_name"], one["init_args"]["configuration"]) for one in self.checkpoints}) > 1:
            raise InputError("its folds come from different trainers or configurations")
        self.plan = Plan(self.plans, first["init_args"]["configuration"])
        sequences, outputs = channel_names(self.dataset), output_names(self.dataset)
        axes = tuple(first["inference_allowed_mirroring_axes"] or ()) if mirrors else ()
        if not set(axes) <= {0, 1, 2}:
            raise InputError(f"its checkpoint mirrors the axes {axes}")
        try:
            self.network = WrappedNetwork(nn.ModuleList(), sequences, outputs, MirroredWindows(self.plan.window, axes))
        except InputError as error:
            raise InputError(f"in dataset.json, {error}") from None
        self.grid = self.plan.grid(
            self.network.input_order, self.network.outputs.are_classes, self.dataset.get("orientation")
        )
        self.voxel_mm = math.prod(self.grid.spacing) ** (1 / 3)

        for path, checkpoint in zip(self.paths, self.checkpoints, strict=True):
            stored = checkpoint["network_weights"]
            with torch.device("meta"):
                fold = self.plan.network(len(sequences), len(outputs), any("running_mean" in name for name in stored))
            wanted = fold.state_dict()
            weights = {_own_name(name): value for name, value in stored.items()}
            weights = {name: value for name, value in weights.items() if name in wanted or ".seg_layers." not in name}
            try:
                check_weights(weights, wanted, path)
            except InputError as error:
                raise InputError(
                    f"{error}. Its trainer {first['trainer_name']} must build the plans' network"
                ) from None
            fold.load_state_dict({name: value.to(wanted[name].dtype) for name, value in weights.items()}, assign=True)
            self.network.network.append(fold)
            # None marks a weight that the network holds, to save memory.
            checkpoint["network_weights"] = {
                name: None if _own_name(name) in wanted else value for name, value in stored.items()
            }
        if not _STOCK_TRAINER.fullmatch(first["trainer_name"]):
            logger.info("Running the plans' network; the code of the trainer %s is not used.", first["trainer_name"])

    def adapter(self, method: str, **settings: Any) -> Adapter:
        if method == "vista" and len(self.network.inferer.mirror_axes) == 3 and settings.get("mirrors") is None:
            settings["mirrors"] = 0  # Every pass is the mean over all of them already.
        return super().adapter(method, **settings)

    def describe(self) -> dict[str, Any]:
        weights = hashlib.sha256("".join(map(file_hash, self.paths)).encode()).hexdigest()
        return self._hashes() | {
            "weights_sha256": weights,
            "network_def": self.plan.architecture,
            "plans": digest([self.plans, self._shared_dataset(), output_names(self.dataset)]),
            "folds": [path.parent.name for path in self.paths],
            "mirror_axes": self.network.inferer.mirror_axes,
        }

    def write_description(self, folder: Path, template: Path, step: str) -> None:
        write_json(folder / "plans.json", self.plans)
        write_json(folder / "dataset.json", self._shared_dataset())
        earlier = self.location / _CARD
        card = earlier.read_text(errors="replace") if earlier.is_file() else ""
        write_text(folder / _CARD, f"{card if card.startswith(_CARD_START) else _CARD_START}\n{step}\n")

    def write_weights(self, folder: Path, weights: Mapping[str, torch.Tensor]) -> None:
        """Each fold's checkpoint, without its optimizer and its log."""
        for index, (path, checkpoint) in enumerate(zip(self.paths, self.checkpoints, strict=True)):
            stored = {
                name: weights[f"network.{index}.{_own_name(name)}"] if value is None else value
                for name, value in checkpoint["network_weights"].items()
            }
            write_tensors(folder / path.parent.name / FINAL, checkpoint | {"network_weights": stored})

    def _shared_dataset(self) -> dict[str, Any]:
        return {key: self.dataset[key] for key in _DATASET_KEYS if key in self.dataset}


def _checkpoints(root: Path, chosen: Path, quiet: bool = False) -> list[Path]:
    """Those of the numbered folds, or else of ``fold_all``: the final ones, or else the best."""
    if chosen.is_file():
        return [chosen.absolute()]
    folds = sorted(path for path in root.absolute().iterdir() if _FOLD.fullmatch(path.name))
    folds = folds if chosen == root else [chosen.absolute()]
    numbered = [fold for fold in folds if fold.name != "fold_all"]
    for name in (FINAL, BEST):
        for group in (numbered, folds):
            if found := [fold / name for fold in group if (fold / name).is_file()]:
                if not quiet and (name != FINAL or len(found) < len(folds)):
                    logger.warning("Using only %s of %s.", name, ", ".join(path.parent.name for path in found))
                return found
    raise InputError(f"{chosen} has no weights: no fold_N or fold_all folder there holds a {FINAL} or a {BEST}")


def _read(path: Path) -> dict[str, Any]:
    """The entries that prediction reads."""
    content = read_checkpoint(path)
    try:
        axes = content.get("inference_allowed_mirroring_axes")
        return {
            "network_weights": {
                re.sub(r"^(module\.|_orig_mod\.)+", "", name): value.detach()
                for name, value in content["network_weights"].items()
            },
            "trainer_name": str(content["trainer_name"]),
            "init_args": {"configuration": str(content["init_args"]["configuration"])},
            "inference_allowed_mirroring_axes": None if axes is None else tuple(map(int, axes)),
        }
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError(
            f"{path} is not a checkpoint of nnU-Net v2, which has network_weights, trainer_name and init_args"
        ) from None


def _own_name(name: str) -> str:
    """nnU-Net lists the encoder again in the decoder, and each convolution and norm layer again in ``all_modules``."""
    name = name.removeprefix("decoder.") if name.startswith("decoder.encoder.") else name
    return re.sub(r"all_modules\.(\d+)", lambda found: "conv" if found[1] == "0" else "norm", name)
