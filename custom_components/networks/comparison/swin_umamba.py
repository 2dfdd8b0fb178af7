"""Swin-UMamba: a state-space encoder with a convolutional decoder."""

import math

from torch import Tensor, nn

from custom_components.arguments import Count, checked
from custom_components.errors import InputError
from custom_components.networks.comparison.vss import VSSEncoder
from custom_components.networks.decoder import ResidualBlock, UpBlock
from custom_components.networks.encoder import patch_embedding
from custom_components.networks.instance_norm import InstanceNorm
from custom_components.networks.layers import padded, pointwise


class SwinUMamba(nn.Module):
    """Segments slices of any size: (N, in_channels, H, W) → logits (N, out_channels, H, W).

    A stem halves the resolution. The encoder has 2, 2, 9 and 2 blocks of the widths C to 8C, at 1/4 to 1/32. Residual
    blocks widen the image, the stem's output and the first three stages' into the decoder's skips. In training mode the
    result is a list, with the logits at 1/2, 1/4 and 1/8 after the full ones. The defaults are the published size:
    59,885,620 parameters with three input channels and one class.

    Args:
        width: C, an even number.
        state_size: the states of a scan, for each channel.
    """

    @checked
    def __init__(self, in_channels: Count = 4, out_channels: Count = 4, width: Count = 96, state_size: Count = 16):
        super().__init__()
        if width % 2:
            raise InputError(f"width is {width}; give an even number")
        widths = [width // 2, width, 2 * width, 4 * width, 8 * width]
        self.stem = nn.Sequential(nn.Conv2d(in_channels, widths[0], 7, 2, 3), InstanceNorm(widths[0], affine=True))
        self.embed = patch_embedding(widths[0], width)
        self.encoder = VSSEncoder(width, (2, 2, 9, 2), state_size)
        self.skips = nn.ModuleList(map(ResidualBlock, [in_channels, *widths[:-1]], widths))
        self.ups = nn.ModuleList([UpBlock(widths[-1], widths[-1]), *map(UpBlock, reversed(widths[:-1]))])
        self.refine = ResidualBlock(widths[0], widths[0])
        self.heads = nn.ModuleList(pointwise(channels, out_channels, bias=True) for channels in widths[:-1])

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        image = padded(x, 32)
        stem = self.stem(image)
        stages = self.encoder(self.embed(stem))[1]
        maps, y = [image, stem, *stages[:-1]], stages[-1]
        skips, scales = [widen(part) for widen, part in zip(self.skips, maps, strict=True)], list[Tensor]()
        for up in self.ups:
            y = up(y, skips.pop())
            scales.insert(0, y)
        scales[0] = self.refine(y)
        outputs = []
        for level in range(len(self.heads) if self.training else 1):
            height, width = (math.ceil(side / 2**level) for side in x.shape[2:])
            outputs.append(self.heads[level](scales[level])[:, :, :height, :width])
        return outputs if self.training else outputs[0]
