"""A ``DynUNet`` that runs its last block, a third of its work, only where there may be tumour.

With its batch norm folded away, the block is local: run on a box with a margin, it gives in the box what it gives on
the whole volume. To find the boxes, it is first run on the coarser grid with every kernel summed to one voxel, which
costs next to nothing. All that comes before the block is computed everywhere, at full resolution.
"""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.nets import DynUNet
from scipy import ndimage
from torch import Tensor, nn
from torch.nn.functional import interpolate

from custom_components.regions import REGIONS
from custom_components.runtime.boxes import Box, cover, widen
from custom_components.runtime.convolution import prefer_onednn
from custom_components.runtime.memory import channels_last

#: The block is skipped where the estimated logits, and their neighbours, are all below this.
THRESHOLD = -4.0
#: What a box costs whatever its size, in multiply-adds: oneDNN compiles a kernel for each new shape.
_OVERHEAD = 1e9
#: The most voxels that a block takes at a time. Large temporary maps of ever other sizes would fragment the heap.
_MOST_VOXELS = 2**20
#: A smaller volume is not worth screening.
FEWEST_VOXELS = 64**3


def can_screen(network: nn.Module) -> bool:
    """Whether this is a 3-D ``DynUNet`` for the three regions, with no norm layer left."""
    if type(network) is not DynUNet or (network.spatial_dims, network.out_channels) != (3, len(REGIONS)):
        return False
    norms = [layer for name, layer in network.named_modules() if name[:-1].endswith(".norm")]
    if not all(isinstance(layer, nn.Identity) for layer in norms):
        return False
    enlarger = network.upsamples[-1].transp_conv.conv
    keeps_size = set(network.input_block.conv1.conv.stride) == {1}
    return keeps_size and tuple(enlarger.kernel_size) == tuple(enlarger.stride)


class ScreenedDynUNet(nn.Module):
    """Gives ``network``'s logits in and around tumour, and an estimate far below zero elsewhere. Only on a CPU.

    The boxes always hold a rim of voxels that the estimate ruled out. If one of those turns out to be tumour, the
    estimate does not suit this network or scan, and the whole volume is computed.
    """

    def __init__(self, network: DynUNet) -> None:
        super().__init__()
        self.network: Any = network
        self.estimator = _pointwise(self.network.upsamples[-1])
        self._space = torch.empty(0)

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_cpu or images[0, 0].numel() < FEWEST_VOXELS:
            return self.network(images)
        logits = [self._segment(image) for image in images.split(1)]
        return logits[0] if len(logits) == 1 else torch.cat(logits)

    def _segment(self, image: Tensor) -> Tensor:
        network = self.network
        skips = [self._first_maps(image)]
        for block in network.downsamples:
            skips.append(block(skips[-1]))
        coarse = network.bottleneck(skips[-1])
        for block in network.upsamples[:-1]:
            coarse = block(coarse, skips.pop())
        (fine,), last = skips, network.upsamples[-1]
        steps = last.transp_conv.conv.stride

        estimate = network.output_block(self.estimator(coarse, _block_means(fine, steps)))
        highest = functools.reduce(torch.maximum, estimate[0])
        healthy = highest < highest.max().clamp(max=THRESHOLD)  # The highest voxel is always computed, as a check.
        marked = ndimage.maximum_filter(~healthy.numpy(), 3)
        with torch.autocast("cpu", enabled=False):
            logits = interpolate(estimate, fine.shape[2:])

        margin = math.ceil(_reach(last.conv_block) / min(steps))
        work = math.prod(steps) * sum(weight.numel() for weight in last.conv_block.parameters())
        largest = _MOST_VOXELS // (2 * math.prod(steps))  # The block's input has twice its output's channels.
        for box in cover(ndimage.maximum_filter(marked, 3), margin, math.ceil(_OVERHEAD / work), largest):
            window = widen(box, margin, marked.shape)
            exact = network.output_block(last(channels_last(coarse[..., *window]), fine[_finer(window, steps)]))
            exact = exact[_finer(box, steps, origin=[side.start for side in window])]
            tumour = functools.reduce(torch.maximum, exact[0]) > 0
            if not marked[box][*(tumour.nonzero().numpy() // steps).T].all():
                return network.output_block(last(coarse, fine))
            logits[_finer(box, steps)] = exact
        return logits

    def _first_maps(self, image: Tensor) -> Tensor:
        """The first block's output, by far the largest map, made in slabs. Each case overwrites the last one's."""
        block, shape = self.network.input_block, image.shape[2:]
        reach, planes = _reach(block), math.ceil(shape[0] / math.ceil(shape.numel() / _MOST_VOXELS))
        for start in range(0, shape[0], planes):
            first = max(start - reach, 0)
            part = block(channels_last(image[:, :, first : start + planes + reach]))
            if not start:
                count = shape.numel() * part.shape[1]
                if len(self._space) < count or self._space.dtype != part.dtype:
                    with torch.inference_mode(False):
                        self._space = torch.empty(count * 3 // 2, dtype=part.dtype)  # Untouched pages cost nothing.
                maps = self._space[:count].view(1, *shape, -1).movedim(-1, 1)
            maps[:, :, start : start + planes] = part[:, :, start - first :][:, :, :planes]
        return maps


def _reach(block: Any) -> int:
    """How many voxels away an input can still change the block's output."""
    return sum(max(part.conv.kernel_size) // 2 for part in (block.conv1, block.conv2))


def _finer(box: Box, steps: Sequence[int], origin: Sequence[int] = (0, 0, 0)) -> tuple[Any, ...]:
    """The index of a coarse box in fine maps that start at the coarse voxel ``origin``."""
    sides = zip(box, origin, steps, strict=True)
    return (..., *(slice((side.start - first) * step, (side.stop - first) * step) for side, first, step in sides))


def _block_means(maps: Tensor, steps: Sequence[int]) -> Tensor:
    """``avg_pool3d``, which is slow with channels last."""
    for axis, step in enumerate(steps, start=2):
        maps = functools.reduce(torch.add, maps.unflatten(axis, (-1, step)).unbind(axis + 1))
    return maps / math.prod(steps)


def _pointwise(block: nn.Module) -> nn.Module:
    """What an upsampling block does to maps that are the same everywhere, as a block of single-voxel kernels."""
    block = copy.deepcopy(block)
    for holder in list(block.modules()):
        layer = getattr(holder, "conv", None)
        if isinstance(layer, nn.ConvTranspose3d):
            weight = layer.weight.mean(dim=(2, 3, 4), keepdim=True).transpose(0, 1)
        elif isinstance(layer, nn.Conv3d):
            weight = layer.weight.sum(dim=(2, 3, 4), keepdim=True)
        else:
            continue
        single = nn.Conv3d(layer.in_channels, layer.out_channels, 1, device="meta")
        single.weight, single.bias = nn.Parameter(weight.contiguous(), requires_grad=False), layer.bias
        holder.conv = single
    return prefer_onednn(block)
