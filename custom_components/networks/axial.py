"""Running a 2-D network over a volume's axial slices."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from monai.inferers import Inferer

from custom_components.runtime import channels_last, forward

_PIXELS_PER_BATCH = {"cpu": 2**17, "cuda": 2**21}


def slice_batches(volume: torch.Tensor) -> Iterator[torch.Tensor]:
    """The axial slices of (C, X, Y, Z) in order, as batches (N, C, X, Y) of a size that suits the device."""
    count = max(1, _PIXELS_PER_BATCH.get(volume.device.type, 2**17) // (volume.shape[1] * volume.shape[2]))
    return map(channels_last, volume.movedim(3, 0).split(count))


class AxialInferer(Inferer):
    """Logits (N, K, X, Y, Z) for volumes (N, C, X, Y, Z), from a network that takes slices."""

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        volumes = [torch.cat([forward(network, batch) for batch in slice_batches(volume)]) for volume in inputs]
        return torch.stack(volumes).movedim(1, 4)
