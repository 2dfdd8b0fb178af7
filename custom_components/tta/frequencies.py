"""An image's lowest spatial frequencies, without full FFTs."""

import math
from collections.abc import Sequence

import torch


class LowFrequencies:
    """The ``spectra`` of one case (1, C, X, Y, Z) in a centred box of ``bins``, by a small matrix product an axis."""

    def __init__(self, image: torch.Tensor, bins: Sequence[int]) -> None:
        self.voxels = image[0, 0].numel()
        self.waves = x, y, z = [_waves(size, count, image) for size, count in zip(image.shape[2:], bins, strict=True)]
        volumes = image[0].contiguous()
        along_z = torch.complex(volumes @ z.real.T, volumes @ z.imag.T)
        self.spectra = torch.einsum("ux,cxvw->cuvw", x, y @ along_z)

    def to_volumes(self, change: torch.Tensor) -> torch.Tensor:
        """The real part of what a ``change`` (C, *bins) of the spectra adds to the volumes (C, X, Y, Z)."""
        x, y, z = (waves.conj() for waves in self.waves)
        planes = y.T @ torch.einsum("ux,cuvw->cxvw", x, change / self.voxels)
        return torch.cat([planes.real, planes.imag], dim=-1) @ torch.cat([z.real, -z.imag])


def _waves(size: int, bins: int, like: torch.Tensor) -> torch.Tensor:
    """The rows of the DFT matrix that lie in the box."""
    frequencies = torch.arange(bins, dtype=torch.float64) - bins // 2
    angles = -2 * math.pi / size * torch.outer(frequencies, torch.arange(size, dtype=torch.float64))
    return torch.complex(angles.cos().to(like), angles.sin().to(like))
