"""What a sequence looks like, according to two small networks that see a few slices of its preview.

``benchmarks/fit_weighting.py`` trains them.
"""

import functools
from pathlib import Path

import torch
from torch import nn

from custom_components.cases.preview import Preview, z_scored

#: T1 and T1c are one kind here; ``Judges.enhancement`` tells them apart.
KINDS = ("T1", "T2", "FLAIR", "CT")
WEIGHTS = Path(__file__).with_name("weighting.pt")
SLICE_SIZE = 64


class SliceNet(nn.Module):
    """Logits (N, outputs) from N bags of slices (N, channels, slices, H, W)."""

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, stride in ((channels, 16, 2), (16, 16, 2), (16, 32, 2), (32, 32, 1)):
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.features, self.head = nn.Sequential(*layers), nn.Linear(32, outputs)

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        slices = bags.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        return self.head(self.features(slices).mean((2, 3)).unflatten(0, (len(bags), -1)).mean(1))


class Judges(nn.Module):
    """Both networks."""

    def __init__(self) -> None:
        super().__init__()
        self.kind_net, self.enhancement_net = SliceNet(2, len(KINDS)), SliceNet(3, 1)

    def kind(self, values: torch.Tensor, brains: torch.Tensor) -> torch.Tensor:
        """Logits (N, ``KINDS``) of N sequences' slices (N, slices, H, W)."""
        return self.kind_net(torch.stack([z_scored(values, brains).clamp(-6, 6), brains.float()], dim=1))

    def enhancement(self, values: torch.Tensor, brains: torch.Tensor) -> torch.Tensor:
        """For N pairs (N, 2, slices, H, W), the log-odds that the second has the contrast agent, not the first.

        The outer 6 mm do not count: fat that a loose mask leaves in can be bright in either.
        """
        both = depth_mask(brains.all(dim=1, keepdim=True), 2)
        pairs = z_scored(values, both).clamp(-8, 8)
        scores = self.enhancement_net(torch.cat([torch.cat([pair, both], 1) for pair in (pairs, pairs.flip(1))]))
        return scores[: len(values), 0] - scores[len(values) :, 0]


def enhancement_log_odds(preview: Preview) -> float:
    """That the second channel has the contrast agent, and not the first. Near zero if both have it, or neither."""
    values, brains = sample_slices(Preview(preview.values[:2], preview.brains[:2]), per_axis=12)
    return float(trained_judges().enhancement(values[None], brains[None]))


def depth_mask(brains: torch.Tensor, pixels: int) -> torch.Tensor:
    """Slices (..., H, W) of a brain without their outer ``pixels``."""
    for _ in range(pixels):
        for axis in (-2, -1):
            brains = brains & brains.roll(1, axis) & brains.roll(-1, axis)
    return brains


@functools.cache
def trained_judges() -> Judges:
    with torch.device("meta"):  # initialising weights would draw from the caller's random numbers
        judges = Judges()
    judges.load_state_dict(torch.load(WEIGHTS, weights_only=True), assign=True)
    return judges.eval().requires_grad_(False)


def sample_slices(preview: Preview, per_axis: int = 6) -> Preview:
    """Slices (C, 3 × ``per_axis``, ``SLICE_SIZE``, ``SLICE_SIZE``) along each axis, through the bulk of the brain."""
    brain, shares = preview.brains.any(dim=0), torch.linspace(0.1, 0.9, per_axis)
    values, brains = [], []
    for axis in range(3):
        below = brain.movedim(axis, 0).sum((1, 2)).cumsum(0)
        indices = torch.searchsorted(below, shares * below[-1])
        values.append(_centred(preview.values.movedim(axis + 1, 1)[:, indices]))
        brains.append(_centred(preview.brains.movedim(axis + 1, 1)[:, indices]))
    return Preview(torch.cat(values, dim=1), torch.cat(brains, dim=1))


def _centred(slices: torch.Tensor) -> torch.Tensor:
    rows, columns = (SLICE_SIZE - size for size in slices.shape[-2:])
    return nn.functional.pad(slices, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
