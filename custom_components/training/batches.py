"""From a list of examples to the tensors of one step."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad
from torch.utils.data import DataLoader

from custom_components.arguments import Count, Fraction, checked
from custom_components.imaging.augmentation import mirror, transplant, vary_acquisition, vary_tumour_contrast, warp
from custom_components.imaging.resampling import z_score
from custom_components.runtime import channels_last, one_ahead
from custom_components.transforms import Grid

Pair = tuple[torch.Tensor, torch.Tensor]


class AugmentedBatch:
    """Augments whole volumes on the training device.

    Args:
        grid: volumes are cropped or padded to its size.
        sequence_dropout: the probability that a case loses one of its sequences.
        transplant: the probability that a case also receives the tumour of its neighbour in the batch.
        slices_per_case: for a 2-D network, how many axial slices to draw from each volume. Slices with tumour are
            three times as likely as the others.
        degrees: the largest rotation about each axis.
        zoom: the largest scaling, either way.
    """

    @checked
    def __init__(
        self,
        grid: Grid,
        sequence_dropout: Fraction = 0.0,
        transplant: Fraction = 0.3,
        slices_per_case: Count | None = None,
        degrees: float = 30.0,
        zoom: float = 1.25,
    ) -> None:
        self.size, self.slices_per_case = grid.size, slices_per_case
        self.sequence_dropout, self.transplant, self.degrees, self.zoom = sequence_dropout, transplant, degrees, zoom

    def __call__(self, examples: Sequence[Mapping[str, Any]], device: torch.device, rng: np.random.Generator) -> Pair:
        pairs = [(example["image"].to(device), example["label"].to(device)) for example in examples]
        samples = [
            self._sample(pair, pairs[index - 1], example["spacing"], rng)
            for index, (pair, example) in enumerate(zip(pairs, examples, strict=True))
        ]
        images, levels = (torch.cat(parts) for parts in zip(*samples, strict=True))
        return channels_last(images), levels

    def _sample(self, pair: Pair, donor: Pair, spacing: Sequence[float], rng: np.random.Generator) -> Pair:
        size = [*self.size[:2], pair[0].shape[3]] if self.slices_per_case else self.size
        image, levels = mirror(fit(pair[0], size), fit(pair[1], size), rng)
        if rng.random() < self.transplant:
            image, levels = transplant(image, levels, *mirror(fit(donor[0], size), fit(donor[1], size), rng))
        if rng.random() < 0.3:
            image = vary_tumour_contrast(image, levels, rng)
        if rng.random() < 0.8:
            image, levels = warp(image, levels, spacing, rng, self.degrees, self.zoom)
        image = z_score(vary_acquisition(image, spacing, rng) if rng.random() < 0.85 else image)
        dropped = int(rng.integers(len(image)))
        if rng.random() < self.sequence_dropout:
            image[dropped] = 0
        if not self.slices_per_case:
            return image[None], levels[None]
        odds = (image.bool().any(dim=(0, 1, 2)) + 2.0 * levels.bool().any(dim=(0, 1, 2))).double().cpu().numpy() + 1e-6
        chosen = rng.choice(len(odds), min(self.slices_per_case, len(odds)), replace=False, p=odds / odds.sum())
        return image.movedim(3, 0)[chosen], levels.movedim(3, 0)[chosen]


class BatchesAhead:
    """Iterates over ``prepare`` of a loader's batches, which a thread makes one step ahead, also across epochs.

    A batch's random draws follow from the loader's seed, the process, the epoch and its place in it.

    Attributes:
        epoch: the one to start with, from 1.
    """

    def __init__(self, loader: DataLoader, prepare: Callable[..., Pair], device: torch.device) -> None:
        self.loader, self.prepare, self.device, self.epoch = loader, prepare, device, 1
        self._batches: Iterator[Pair] | None = None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Pair]:
        self._batches = self._batches or one_ahead(self._endless())
        return itertools.islice(self._batches, len(self))

    def _endless(self) -> Iterator[Pair]:
        sampler: Any = self.loader.sampler
        for epoch in itertools.count(self.epoch):
            sampler.set_epoch(epoch)
            for index, examples in enumerate(self.loader):
                rng = np.random.default_rng([sampler.seed, sampler.rank, epoch, index])
                yield self.prepare(examples, self.device, rng)


def fit(volumes: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Crop or pad the last axes to ``size``, about the centre."""
    changes = [new - old for new, old in zip(size[::-1], volumes.shape[::-1], strict=False)]
    return pad(volumes, [side for change in changes for side in (change // 2, change - change // 2)])


def plain_batch(examples: Sequence[Mapping[str, Any]], device: torch.device, non_blocking: bool = False) -> Pair:
    """The examples as they are, for validation."""
    images, levels = (torch.stack([example[key] for example in examples]).to(device) for key in ("image", "label"))
    return channels_last(images), levels
