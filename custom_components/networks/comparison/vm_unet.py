"""VM-UNet: a U-shaped network of state-space blocks alone."""

import torch
from torch import Tensor, nn

from custom_components.arguments import Count, checked
from custom_components.errors import InputError
from custom_components.networks.comparison.vss import VSSEncoder, projection, vss_stages
from custom_components.networks.layers import ChannelNorm, padded, pointwise


def expanding(channels: int, factor: int) -> nn.Module:
    """Each pixel becomes ``factor`` × ``factor`` pixels of ``channels`` / ``factor`` channels, which are normed."""
    return nn.Sequential(
        projection(channels, factor * channels), nn.PixelShuffle(factor), ChannelNorm(channels // factor)
    )


class VMUNet(nn.Module):
    """Segments slices of any size: (N, in_channels, H, W) → logits (N, out_channels, H, W).

    The encoder has two blocks at each of the widths C to 8C, at 1/4 to 1/32 of the resolution. The decoder mirrors it
    with 2, 2, 2 and 1 blocks, and adds the inputs of the encoder's last three stages. The defaults are the published
    size: 27,427,561 parameters with three input channels and one class.

    Args:
        width: C, a multiple of 4.
        state_size: the states of a scan, for each channel.
    """

    @checked
    def __init__(self, in_channels: Count = 4, out_channels: Count = 4, width: Count = 96, state_size: Count = 16):
        super().__init__()
        if width % 4:
            raise InputError(f"width is {width}; give a multiple of 4")
        widths, rates = [8 * width, 4 * width, 2 * width, width], torch.linspace(0.2, 0, 7, device="cpu")
        self.embed = nn.Sequential(nn.Conv2d(in_channels, width, 4, stride=4), ChannelNorm(width))
        self.encoder = VSSEncoder(width, (2, 2, 2, 2), state_size)
        self.stages = vss_stages(widths, (2, 2, 2, 1), state_size, rates)
        self.ups = nn.ModuleList(expanding(channels, 2) for channels in widths[:-1])
        self.head = nn.Sequential(expanding(width, 4), pointwise(width // 4, out_channels, bias=True))

    def forward(self, x: Tensor) -> Tensor:
        skips, outputs = self.encoder(self.embed(padded(x, 32)))
        y = self.stages[0](outputs[-1])
        for up, stage in zip(self.ups, self.stages[1:], strict=True):
            y = stage(up(y + skips.pop()))
        return self.head(y)[:, :, : x.shape[2], : x.shape[3]]
