"""Any segmentation network, seen with this project's inputs and outputs."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.inferers import SimpleInferer, SliceInferer
from monai.utils import fall_back_tuple
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from custom_components import runtime
from custom_components.errors import InputError, is_out_of_memory
from custom_components.networks.moments import Moments, measure_moments, spatial_norms, using_moments
from custom_components.networks.outputs import Outputs
from custom_components.networks.windows import batch_statistics, pad_to, sample_windows, visit_windows
from custom_components.regions import SEQUENCES, parse_sequence_order
from custom_components.tta.boxes import Box, box_at, side_near

#: The most voxels that the passes over one image may have: with gradients, and in one batch without.
MOST_WITH_GRADIENTS, MOST_IN_A_BATCH = 2**21, 2**23
#: A window of no more voxels than a cube of this side is trained on whole.
PATCH_SIDE = 96


class WrappedNetwork(nn.Module):
    """Takes T1, T1c, T2 and FLAIR and gives the logits of ET, TC and WT, whatever ``network`` takes and gives.

    Batch statistics that are measured, in training mode or by a hook, are those of the case, not of each window. If
    the passes over an image are too large to keep for a backward pass, gradients flow only through a ``patch`` at
    the tumour. The logits are the same either way.

    Args:
        network: a 3-D network that returns logits, or a ``ModuleList`` of folds whose logits are averaged.
        sequences: its input channels, in order.
        outputs: its output channels: the three regions (under a sigmoid), or background, oedema, non-enhancing core
            and enhancing tumour (under a softmax).
        inferer: how to run it on a volume, such as a ``SlidingWindowInferer``.

    >>> model = WrappedNetwork(nn.Conv3d(4, 3, 1), ["T1c", "T1", "T2", "FLAIR"], ["TC", "WT", "ET"])
    >>> model(torch.zeros(1, 4, 2, 2, 2)).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    def __init__(
        self,
        network: nn.Module,
        sequences: Sequence[str],
        outputs: Sequence[str],
        inferer: Callable[..., Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.inferer = network, inferer or SimpleInferer()
        self.input_order = [SEQUENCES.index(name) for name in parse_sequence_order(sequences, "the list of inputs")]
        if len(self.input_order) != len(SEQUENCES):
            raise InputError(f"the list of inputs is {list(sequences)}; the model must take {', '.join(SEQUENCES)}")
        self.outputs = Outputs(outputs)
        self._takes: dict[tuple[int, ...], bool] = {}

    @property
    def folds(self) -> list[nn.Module]:
        return list(self.network) if type(self.network) is nn.ModuleList else [self.network]

    def forward(self, image: Tensor) -> Tensor:
        is_large = torch.is_grad_enabled() and self._voxels_passed(image) > MOST_WITH_GRADIENTS
        with self._case_statistics(image, is_large):
            if not is_large:
                return self._infer(image)
            with torch.no_grad():
                logits = self._infer(image)
            highest = logits.amax(dim=(0, 1))
            tumour = (highest >= highest.max().clamp(max=0)).nonzero()
            patch, box = self.patch(image, tumour.median(dim=0).values.tolist(), [PATCH_SIDE] * 3)
            logits[box] += patch - patch.detach()
            return logits

    def context(self, shape: Sequence[int]) -> list[int]:
        """How much of an image of ``shape`` the network must be shown, to answer as it does for the whole."""
        if self._is_opaque or (self._roi_size is None and not spatial_norms(self.network)):
            return [0] * len(shape)
        return list(map(min, self._window(shape), shape))

    def patch(self, image: Tensor, centre: Sequence[int], sides: Sequence[int]) -> tuple[Tensor, Box]:
        """For training: the logits of a box of about ``sides`` around ``centre``, unmirrored, and that box.

        The norm layers have the statistics of the window around it. A small window is taken whole.
        """
        if self._is_opaque:
            box = box_at(centre, list(map(side_near, sides, image.shape[2:])), image.shape[2:])
            return self._infer(image[box]), box
        window = self._window(image.shape[2:])
        padded, inside = pad_to(image[:, self.input_order], window)
        centre = [at + side.start for at, side in zip(centre, inside[1:], strict=True)]
        sides = list(map(side_near, sides, window))
        if math.prod(window) <= PATCH_SIDE**3 or not self._can_take(sides, image):
            sides = window
        around, box = (box_at(centre, size, padded.shape[2:]) for size in (window, sides))

        logits: Any = 0
        # With several folds, one at a time is run again for the backward pass, unless statistics change till then.
        recompute = len(self.folds) > 1 and not any(isinstance(one, _BatchNorm) for one in self.modules())
        for fold in self.folds:
            moments = measure_moments(fold, runtime.channels_last(padded[around])) if sides != window else {}
            run = functools.partial(_run, fold, moments)
            logits = logits + (checkpoint(run, padded[box], use_reentrant=False) if recompute else run(padded[box]))
        shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box[1:], inside[1:], strict=True)]
        return self.outputs.regions(logits / len(self.folds))[_within(box, shared)], _within(inside, shared)

    def _infer(self, image: Tensor) -> Tensor:
        logits: Any = 0
        for fold in self.folds:
            own = self.inferer(image[:, self.input_order], fold)
            if not isinstance(own, Tensor) or own.shape[1:] != (self.outputs.count, *image.shape[2:]):
                raise InputError(
                    f"the network must return one tensor: {self.outputs.count} channels of its input's size"
                )
            logits = logits + own
        return self.outputs.regions(logits / len(self.folds))

    def _case_statistics(self, image: Tensor, is_large: bool) -> contextlib.AbstractContextManager[None]:
        """If batch statistics are being measured, first show the network one batch of windows from all over."""
        if any(isinstance(one, _BatchNorm) and (one.training or one._forward_pre_hooks) for one in self.modules()):
            keeps_graph = torch.is_grad_enabled() and image.requires_grad
            if is_large or self._voxels_passed(image) > math.prod(self._window(image.shape[2:])) or self._is_opaque:
                most = MOST_WITH_GRADIENTS if keeps_graph else MOST_IN_A_BATCH
                windows = sample_windows(self.inferer, image[:, self.input_order], most)
                return batch_statistics(self.network, lambda: [fold(windows) for fold in self.folds])
        return contextlib.nullcontext()

    def _voxels_passed(self, image: Tensor) -> int:
        counts: list[int] = []
        visit_windows(self.inferer, image.detach(), lambda window: counts.append(window[0].numel()))
        return sum(counts) * len(self.folds)

    @property
    def _roi_size(self) -> Any:
        return None if isinstance(self.inferer, SliceInferer) else getattr(self.inferer, "roi_size", None)

    @property
    def _is_opaque(self) -> bool:
        """Whether the inferer cuts the image up in a way of its own."""
        return self._roi_size is None and not isinstance(self.inferer, SimpleInferer)

    def _window(self, shape: Sequence[int]) -> list[int]:
        return list(fall_back_tuple(self._roi_size, shape))

    @torch.no_grad()
    def _can_take(self, sides: Sequence[int], like: Tensor) -> bool:
        """Some networks, such as UNETR, take one size only."""
        if (key := tuple(sides)) not in self._takes:
            try:
                probe = self.folds[0](runtime.channels_last(like.new_zeros(1, len(SEQUENCES), *key)))
                self._takes[key] = probe.shape[2:] == key
            except (RuntimeError, ValueError, AssertionError) as error:
                if is_out_of_memory(error):
                    raise
                self._takes[key] = False
        return self._takes[key]


def _run(network: nn.Module, moments: Moments, patch: Tensor) -> Tensor:
    with using_moments(moments):
        return network(runtime.channels_last(patch)).to(patch.dtype)


def _within(box: Box, ranges: Sequence[tuple[int, int]]) -> Box:
    """The index of ``ranges`` in what ``box`` cuts out."""
    return (
        ...,
        *(slice(low - side.start, high - side.start) for side, (low, high) in zip(box[1:], ranges, strict=True)),
    )
