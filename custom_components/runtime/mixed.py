"""The precision in which networks compute. Weights, losses and everything else stay in float32."""

import os
from collections.abc import Callable
from typing import Any

import torch

from custom_components.errors import check_choice
from custom_components.runtime.memory import channels_last

#: The environment variable that overrides the choice: auto, float32 or bfloat16.
PRECISION_VARIABLE = "BRAIN_TUMOUR_PRECISION"


def requested_precision() -> str:
    """What the user asks for."""
    name = os.environ.get(PRECISION_VARIABLE, "").strip().lower() or "auto"
    check_choice(PRECISION_VARIABLE, name, ("auto", "float32", "bfloat16"))
    return name


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 natively. Emulation would be slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def precision(device: torch.device, spatial_dims: int = 3) -> torch.dtype:
    """bfloat16 where it is faster, else float32. On a CPU it slows the 2-D SFADA-Net down."""
    if (name := requested_precision()) != "auto":
        return getattr(torch, name)
    is_faster = has_bfloat16(device) and (device.type != "cpu" or spatial_dims == 3)
    return torch.bfloat16 if is_faster else torch.float32


def training_dtype(device: torch.device) -> torch.dtype | None:
    """float16 on a GPU without bfloat16, for a trainer that scales its loss. Else None: ``precision`` decides."""
    needs_float16 = device.type == "cuda" and requested_precision() == "auto" and not has_bfloat16(device)
    return torch.float16 if needs_float16 else None


def autocast(images: torch.Tensor, dtype: torch.dtype | None = None) -> torch.autocast:
    """The context for a network's pass over a batch (N, C, ...). It overrides the caller's.

    Args:
        dtype: compute in this rather than in ``precision``'s choice.
    """
    dtype = dtype or precision(images.device, images.ndim - 2)
    is_mixed = dtype != torch.float32
    # Without the cache, a weight that changes inside a caller's autocast is cast anew.
    return torch.autocast(images.device.type, dtype if is_mixed else None, is_mixed, cache_enabled=False)


def own_precision(maps: torch.Tensor) -> torch.autocast:
    """The context for a layer that sums in float32 by itself, to which CUDA's autocast would hand a float32 copy."""
    return torch.autocast(maps.device.type, enabled=False)


def forward(network: Callable[..., Any], images: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A network's logits for a batch (N, C, ...), computed in the fastest layout and under ``autocast``.

    Gradients flow as usual. The logits have the images' own dtype. Of a list of outputs, the first is taken.

    >>> forward(torch.nn.Conv3d(4, 3, 1), torch.zeros(1, 4, 2, 2, 2), torch.bfloat16).dtype
    torch.float32
    """
    with autocast(images, dtype):
        output = network(channels_last(images))
    return (output[0] if isinstance(output, list | tuple) else output).to(images.dtype)
