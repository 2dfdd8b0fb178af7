"""Low-frequency cross-contrast swap (LFCCS)."""

import math

import torch


class AmplitudeSwap:
    """Exchanges two sequences' Fourier amplitudes in a centred box, keeping each one's phase.

    Along an axis of length n the box has max(1, round(ratio·n)) bins. Only they change, so a view is the image plus the
    inverse transform of that change, and both directions are small matrix products rather than full FFTs.

    Args:
        image: one case (1, C, X, Y, Z).
        ratio: the box's share of each axis.
    """

    def __init__(self, image: torch.Tensor, ratio: float = 0.1) -> None:
        self.image = image
        self.waves = x, y, z = [_waves(size, ratio, image) for size in image.shape[2:]]
        volumes = image[0].contiguous()
        along_z = torch.complex(volumes @ z.real.T, volumes @ z.imag.T)
        self.spectra = torch.einsum("ux,cxvw->cuvw", x, y @ along_z)

    def __call__(self, pair: tuple[int, int]) -> torch.Tensor:
        """The view in which the sequences ``pair`` have exchanged amplitudes."""
        spectra = self.spectra[list(pair)]
        change = (torch.polar(spectra.abs().flip(0), spectra.angle()) - spectra) / self.image[0, 0].numel()
        x, y, z = (waves.conj() for waves in self.waves)
        planes = y.T @ torch.einsum("ux,cuvw->cxvw", x, change)
        changes = torch.cat([planes.real, planes.imag], dim=-1) @ torch.cat([z.real, -z.imag])
        view = self.image.clone()
        for sequence, difference in zip(pair, changes, strict=True):
            view[0, sequence] += difference
        return view


def _waves(size: int, ratio: float, like: torch.Tensor) -> torch.Tensor:
    """The rows of the DFT matrix that lie in the box."""
    bins = max(1, round(ratio * size))
    frequencies = torch.arange(bins, dtype=torch.float64) - bins // 2
    angles = -2 * math.pi / size * torch.outer(frequencies, torch.arange(size, dtype=torch.float64))
    return torch.complex(angles.cos().to(like), angles.sin().to(like))
