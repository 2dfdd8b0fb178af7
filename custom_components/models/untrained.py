"""The model that a training run starts from."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.networks.nets import DynUNet
from torch import nn

from custom_components import runtime
from custom_components.arguments import Location, Natural, checked
from custom_components.errors import InputError, is_out_of_memory
from custom_components.models.model import DECLARATION, Model, inference_config, read_metadata
from custom_components.models.parsing import build_network, literal_component
from custom_components.models.sources import load_model
from custom_components.regions import REGIONS, SEQUENCES
from custom_components.transforms import Grid


@checked
def model_to_train(
    bundle_root: Location,
    source_bundle: Any,
    size: Sequence[int],
    spacing: Sequence[float | None] | None,
    device: torch.device,
    fixed_size: bool = False,
    fresh_weights: bool = False,
    extra_heads: Natural = 0,
    network_def: Mapping[str, Any] | None = None,
) -> Model:
    """``network_def`` with fresh weights, or the model in ``source_bundle`` to fine-tune.

    Args:
        fixed_size: the network takes no other size than ``size``. That is also found out by trying.
        fresh_weights: take only the network and the grid of ``source_bundle``.
        extra_heads: for a fresh ``DynUNet``, the coarser levels that get a head for deep supervision. The model's
            ``network_def`` stays without them.
        network_def: the running config's, with its references filled in. The launcher supplies it. Without the
            launcher, as in MONAI's ``check_properties``, it is the one that ``bundle_root`` segments with.
    """
    metadata = read_metadata(Path(bundle_root))
    dims = metadata[DECLARATION]["spatial_dims"]
    if source_bundle is not None:
        model = load_model(source_bundle, device, dims, bundle_root)
        if type(model) is not Model:
            raise InputError(
                f"{source_bundle} is not one of this project's bundles; adapt.yaml fine-tunes it on annotated slices, "
                "and its own tools on whole labels"
            )
        if not fresh_weights:
            return model
        network_def, metadata = model.network_def, model.metadata
    elif network_def is None:
        network_def = literal_component(inference_config(Path(bundle_root))[1], "network_def")
    network_def = dict(network_def)

    outputs = metadata["network_data_format"]["outputs"]["pred"]["num_channels"]
    for key, wanted in (("in_channels", len(SEQUENCES)), ("out_channels", outputs), ("spatial_dims", dims)):
        if network_def.get(key, wanted) != wanted:
            raise InputError(f"network_def has {key} {network_def[key]}, and this bundle trains networks with {wanted}")
    network = build_network(network_def)
    is_plain_dynunet = isinstance(network, DynUNet) and not network.deep_supervision
    if is_plain_dynunet and (heads := min(extra_heads, len(network_def["strides"]) - 2)):
        network = build_network(network_def | {"deep_supervision": True, "deep_supr_num": heads})
    _initialise_head_bias(network.to(device), outputs)

    metadata[DECLARATION]["history"] = []
    if source_bundle is None:
        sides = Grid(size, spacing).size[:dims]
        multiple, fixed_size = _size_rule(network, network_def.get("strides"), sides, outputs, fixed_size)
        metadata[DECLARATION] |= {"size": size, "spacing": spacing, "size_multiple": multiple, "fixed_size": fixed_size}
    return Model(network, network_def, metadata)


def _size_rule(
    network: nn.Module, strides: Sequence[Any] | None, size: list[int], outputs: int, fixed: bool
) -> tuple[int | list[int], bool]:
    """What the input's sides must be multiples of, and whether the network takes only ``size``."""
    if strides:
        per_axis = [[stride] * len(size) if isinstance(stride, int) else stride for stride in strides]
        multiples = [math.prod(axis) for axis in zip(*per_axis, strict=True)]
        if any(side % multiple for side, multiple in zip(size, multiples, strict=True)):
            raise InputError(f"size is {size}; this network needs multiples of {_size_multiple(multiples)}")
        if _failure(network, [2 * multiple for multiple in multiples], outputs) is None:
            return _size_multiple(multiples), fixed
    elif not fixed:
        common = math.gcd(*size, 64)
        for multiple in (n for n in (1, 2, 4, 8, 16, 32, 64) if min(common, 16) <= n <= common):
            if _failure(network, [64 + multiple, *[64] * (len(size) - 1)], outputs) is None:
                return multiple, False
    if reason := _failure(network, size, outputs):
        raise InputError(f"size is {size}, which this network cannot take; most need multiples of 16 or 32: {reason}")
    return math.gcd(*size, 16), True


def _size_multiple(multiples: list[int]) -> int | list[int]:
    """One number if the axes agree, else one for each of a grid's three."""
    return multiples[0] if len(set(multiples)) == 1 else [*multiples, 1][:3]


@torch.no_grad()
def _failure(network: nn.Module, size: Sequence[int], outputs: int) -> str | None:
    """Why the network does not segment an input of this size, if it does not."""
    images = torch.zeros(1, len(SEQUENCES), *size, device=next(network.parameters()).device)
    try:
        shape = list(runtime.forward(runtime.frozen(network), images, torch.float32).shape[1:])
    except (RuntimeError, ValueError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        return str(error)
    return None if shape == [outputs, *size] else f"its output is {shape}, not {[outputs, *size]}"


def _initialise_head_bias(network: nn.Module, outputs: int) -> None:
    """Start the tumour's logits at its rarity, which spares training its slowest phase."""
    heads = [layer for layer in network.modules() if getattr(layer, "out_channels", None) == outputs]
    extra = [head.conv.conv for head in getattr(network, "deep_supervision_heads", ())]
    main = [head for head in heads if head not in extra][-1:]
    for head in (*main, *extra):
        if isinstance(bias := getattr(head, "bias", None), torch.Tensor):
            bias.data[-len(REGIONS) :] = -4
