"""From a list of examples to the tensors of one step."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from torch.nn.functional import pad
from torch.utils.data import DataLoader

from custom_components.arguments import Count, Fraction, Range, checked
from custom_components.imaging.augmentation import (
    add_artefacts,
    displace,
    mirror,
    transplant,
    vary_acquisition,
    vary_tumour_contrast,
    warp,
)
from custom_components.imaging.resampling import z_score
from custom_components.runtime import channels_last, one_ahead
from custom_components.transforms import Grid
from custom_components.tta.boxes import WHOLE, Box, box_at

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
        zoom: the largest factor of scaling, either way.
        displace: the probability that a transplanted tumour is first rescaled and moved.
        artefacts: also bend the intensities, and add ghosting, ringing and thick slices in all sequences.
        second_dropout: the probability that a case which loses a sequence loses another.
        patch: train on boxes of at most this side, two thirds of them around tumour, which saves time and memory.
    """

    @checked
    def __init__(
        self,
        grid: Grid,
        sequence_dropout: Fraction = 0.0,
        transplant: Fraction = 0.3,
        slices_per_case: Count | None = None,
        degrees: float = 30.0,
        zoom: Annotated[float, Range(1)] = 1.25,
        displace: Fraction = 0.0,
        artefacts: bool = False,
        second_dropout: Fraction = 0.0,
        patch: Count | None = None,
    ) -> None:
        self.displace, self.artefacts, self.second_dropout = displace, artefacts, second_dropout
        self.patch = [math.ceil(patch / n) * n for n in grid.multiples] if patch and not grid.fixed else None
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
            donor = mirror(fit(donor[0], size), fit(donor[1], size), rng)
            if self.displace and rng.random() < self.displace:
                donor = displace(*donor, spacing, rng)
            image, levels = transplant(image, levels, *donor)
        if rng.random() < 0.3:
            image = vary_tumour_contrast(image, levels, rng)
        if rng.random() < 0.8:
            image, levels = warp(image, levels, spacing, rng, self.degrees, self.zoom)
        if rng.random() < 0.85:
            image = vary_acquisition(add_artefacts(image, spacing, rng) if self.artefacts else image, spacing, rng)
        image = z_score(image)
        self._drop_sequences(image, rng)
        if not self.slices_per_case:
            box = random_box(levels, self.patch, rng) if self.patch else WHOLE
            return image[box][None], levels[box][None]
        odds = (image.bool().any(dim=(0, 1, 2)) + 2.0 * levels.bool().any(dim=(0, 1, 2))).double().cpu().numpy() + 1e-6
        chosen = rng.choice(len(odds), min(self.slices_per_case, len(odds)), replace=False, p=odds / odds.sum())
        return image.movedim(3, 0)[chosen], levels.movedim(3, 0)[chosen]

    def _drop_sequences(self, image: torch.Tensor, rng: np.random.Generator) -> None:
        dropped = int(rng.integers(len(image)))
        if rng.random() < self.sequence_dropout:
            image[dropped] = 0
            if self.second_dropout and rng.random() < self.second_dropout:
                image[(dropped + int(rng.integers(1, len(image)))) % len(image)] = 0


class BatchesAhead:
    """Iterates over ``prepare`` of a loader's batches, which a thread makes one step ahead, also across epochs.

    A batch's random draws follow from the loader's seed, the process, the epoch and its place in it.

    Attributes:
        epoch: the one to start with, from 1.
    """

    def __init__(self, loader: DataLoader, prepare: Callable[..., Pair], device: torch.device) -> None:
        self.loader, self.prepare, self.device, self.epoch = loader, prepare, device, 1
        self._batches: Any = None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Pair]:
        self._batches = self._batches or one_ahead(self._endless())
        return itertools.islice(self._batches, len(self))

    def restart(self, epoch: int) -> Iterator[Pair]:
        """Drop the batch that was made ahead, and give those of ``epoch`` and of all later ones."""
        if self._batches is not None:
            self._batches.close()
        self.epoch, self._batches = epoch, None
        return self._endless()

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


def random_box(levels: torch.Tensor, size: Sequence[int], rng: np.random.Generator) -> Box:
    """The index of a box of at most ``size`` in (1, X, Y, Z). Two times in three it is around a voxel of tumour."""
    tumour = levels[0].nonzero()
    on_tumour = len(tumour) and rng.random() < 2 / 3
    centre = tumour[int(rng.integers(len(tumour)))].tolist() if on_tumour else rng.integers(levels.shape[1:]).tolist()
    return box_at(centre, list(map(min, size, levels.shape[1:])), levels.shape[1:])


def plain_batch(examples: Sequence[Mapping[str, Any]], device: torch.device, non_blocking: bool = False) -> Pair:
    """The examples as they are, for validation."""
    images, levels = (torch.stack([example[key] for example in examples]).to(device) for key in ("image", "label"))
    return channels_last(images), levels
