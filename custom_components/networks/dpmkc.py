"""DPMKC, the dual-path multi-kernel convolution: local detail, by direction and by scale."""

import torch
from torch import Tensor, nn

from custom_components.networks.instance_norm import InstanceNorm
from custom_components.networks.layers import depthwise, pointwise


class SeparableConv(nn.Module):
    """DW(k): a depth-wise convolution, a 1×1 convolution, affine instance norm and LeakyReLU(0.1)."""

    def __init__(self, channels: int, kernel_size: tuple[int, int]) -> None:
        super().__init__()
        self.depthwise = depthwise(channels, kernel_size)
        self.pointwise = pointwise(channels, channels)
        self.norm = InstanceNorm(channels, affine=True)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.leaky_relu_(self.norm(self.pointwise(self.depthwise(x))), 0.1)


class DPMKC(nn.Module):
    """``x + LeakyReLU(InstanceNorm(Conv1×1([DW(1×3)(DW(3×1)(x)), DW(5×5)(DW(3×3)(x))])))``, on (N, C, H, W)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.direction = nn.Sequential(SeparableConv(channels, (3, 1)), SeparableConv(channels, (1, 3)))
        self.scale = nn.Sequential(SeparableConv(channels, (3, 3)), SeparableConv(channels, (5, 5)))
        self.fuse = pointwise(2 * channels, channels, bias=True)
        self.norm = InstanceNorm(channels)

    def forward(self, x: Tensor) -> Tensor:
        paths = torch.cat([self.direction(x), self.scale(x)], dim=1)
        return x + nn.functional.leaky_relu_(self.norm(self.fuse(paths)))
