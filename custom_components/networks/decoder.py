"""The residual blocks of SFADA-Net's skips and decoder.

They compute what MONAI's ``UnetrBasicBlock`` and ``UnetrUpBlock`` do, but stay channels-last throughout, where
``InstanceNorm2d`` would copy each image to the other layout and back.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from custom_components.networks.instance_norm import InstanceNorm
from custom_components.networks.layers import pointwise


class ResidualBlock(nn.Module):
    """``act(norm(conv(act(norm(conv(x))))) + shortcut(x))``: (N, in_channels, H, W) → (N, out_channels, H, W).

    The convolutions are 3×3; the shortcut is a normed 1×1 convolution where the width changes.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.shortcut = None if in_channels == out_channels else pointwise(in_channels, out_channels)
        self.norm = InstanceNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv2(leaky_relu_(self.norm(self.conv1(x)))))
        if self.shortcut is not None:
            x = self.norm(self.shortcut(x))
        return leaky_relu_(y.add_(x))


class UpBlock(nn.Module):
    """Doubles the resolution and joins a skip: (N, 2C, H, W) and (N, C, 2H, 2W) → (N, C, 2H, 2W).

    ``in_channels`` replaces the 2C.
    """

    def __init__(self, channels: int, in_channels: int | None = None) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose2d(in_channels or 2 * channels, channels, 2, stride=2, bias=False)
        self.block = ResidualBlock(2 * channels, channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(torch.cat([self.upsample(x), skip], dim=1))
