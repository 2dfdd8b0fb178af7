"""Low-frequency cross-contrast swap (LFCCS)."""

import torch

from custom_components.tta.frequencies import LowFrequencies


class AmplitudeSwap:
    """Exchanges two sequences' Fourier amplitudes in a centred box, keeping each one's phase.

    Along an axis of length n the box has max(1, round(ratio·n)) bins. Only they change, so a view is the image plus the
    inverse transform of that change.

    Args:
        image: one case (1, C, X, Y, Z).
        ratio: the box's share of each axis.
    """

    def __init__(self, image: torch.Tensor, ratio: float = 0.1) -> None:
        self.image = image
        self.box = LowFrequencies(image, [max(1, round(ratio * size)) for size in image.shape[2:]])

    def __call__(self, pair: tuple[int, int]) -> torch.Tensor:
        """The view in which the sequences ``pair`` have exchanged amplitudes."""
        spectra = torch.stack([self.box.spectra[sequence] for sequence in pair])
        changes = self.box.to_volumes(torch.polar(spectra.abs().flip(0), spectra.angle()) - spectra)
        view = self.image.clone()
        for sequence, difference in zip(pair, changes, strict=True):
            view[0, sequence] += difference
        return view
