"""Loading weights: all of them, into the right network, or not at all."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from custom_components.errors import InputError

#: Where checkpoints keep the state dict: MONAI's handlers, VISTA's authors, Lightning.
_WRAPPERS = ("model", "model_state_dict", "state_dict")
#: nnU-Net's checkpoints have NumPy's numbers in their log. NumPy 1 and 2 pickle them under different names.
_NUMBERS: list[Any] = [
    *(np.dtype, np.ndarray, *(type(np.dtype(code)) for code in "?bhilqBHILQefd")),
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")  # type: ignore[union-attr]
        for function in (np.float64().__reduce__()[0], np.zeros(0).__reduce__()[0])
        for core in ("core", "_core")
    ),
]


def read_checkpoint(path: Path) -> Any:
    """Tensors, numbers and plain containers; never code."""
    try:
        with torch.serialization.safe_globals(_NUMBERS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError) as error:
        raise InputError(f"{path} is damaged, or holds more than plain weights, and was not loaded") from error


def load_weights(network: nn.Module, path: Path) -> None:
    """Load a state dict, bare or wrapped, with or without the ``module.`` prefix of data-parallel training."""
    if not path.is_file():
        raise InputError(f"the weights {path} are missing")
    content = read_checkpoint(path)
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping)), content)
    if not isinstance(content, Mapping) or not all(isinstance(value, torch.Tensor) for value in content.values()):
        raise InputError(f"{path} does not hold a state dict")

    weights = {str(key).removeprefix("module."): value for key, value in content.items()}
    check_weights(weights, network.state_dict(), path)
    network.load_state_dict(weights)


def check_weights(weights: Mapping[str, torch.Tensor], wanted: Mapping[str, torch.Tensor], path: Path) -> None:
    """Refuse the ``weights`` from ``path`` unless they are finite, and have the names and shapes of ``wanted``."""
    faults = [f"{key} is absent" for key in wanted if key not in weights]
    faults += [f"{key} is not in the network" for key in weights if key not in wanted]
    faults += [
        f"{key} has the shape {tuple(weights[key].shape)}, not {tuple(value.shape)}"
        for key, value in wanted.items()
        if key in weights and weights[key].shape != value.shape
    ]
    if faults:
        raise InputError(f"{path} holds the weights of another network: {faults[0]} ({len(faults)} differences in all)")
    if not all(value.isfinite().all() for value in weights.values()):
        raise InputError(f"{path} holds weights that are NaN or infinite")
