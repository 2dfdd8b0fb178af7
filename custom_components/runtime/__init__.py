"""The one place that decides device, precision and memory layout, for inference, adaptation and training.

Call every network through ``forward``. Adapt a ``frozen`` copy, and predict with one made ``for_inference``.
"""

from custom_components.runtime.copies import copy_buffers, for_inference, frozen
from custom_components.runtime.device import pick_device, send
from custom_components.runtime.memory import (
    MemoryBound,
    channels_last,
    keep_freed_memory,
    one_ahead,
    release_freed_memory,
)
from custom_components.runtime.mixed import (
    PRECISION_VARIABLE,
    autocast,
    forward,
    has_bfloat16,
    own_precision,
    precision,
    requested_precision,
    training_dtype,
)

__all__ = [
    "PRECISION_VARIABLE",
    "MemoryBound",
    "autocast",
    "channels_last",
    "copy_buffers",
    "for_inference",
    "forward",
    "frozen",
    "has_bfloat16",
    "keep_freed_memory",
    "one_ahead",
    "own_precision",
    "pick_device",
    "precision",
    "release_freed_memory",
    "requested_precision",
    "send",
    "training_dtype",
]
