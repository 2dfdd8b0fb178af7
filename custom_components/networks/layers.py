"""Small layers that the blocks share.

Every block takes and returns images of shape (N, C, H, W) and keeps them channels-last in memory, where a row of
pixels is also a sequence of tokens. Linear maps are 1×1 convolutions, which need no reshaping.
"""

import torch
from torch import Tensor, nn


def is_eager() -> bool:
    """False while a graph is recorded for export or compilation, which needs standard operations.

    TorchScript cannot compile this, so call it under an ``if not torch.jit.is_scripting()`` of its own.
    """
    return not (torch.jit.is_tracing() or torch.compiler.is_compiling() or torch.compiler.is_exporting())


def pointwise(in_channels: int, out_channels: int, bias: bool = False) -> nn.Conv2d:
    """A linear map of each pixel's channels."""
    return nn.Conv2d(in_channels, out_channels, 1, bias=bias)


def depthwise(channels: int, kernel_size: tuple[int, int], bias: bool = False) -> nn.Conv2d:
    """A filter for each channel, zero-padded to keep the image's size."""
    padding = (kernel_size[0] // 2, kernel_size[1] // 2)
    return nn.Conv2d(channels, channels, kernel_size, padding=padding, groups=channels, bias=bias)


def padded(image: Tensor, multiple: int) -> Tensor:
    """With zeros below and to the right, up to a ``multiple``, and to the 32 that leave a norm two pixels at 1/16."""
    rows, columns = [max((side + multiple - 1) // multiple * multiple, 32) - side for side in image.shape[2:]]
    return nn.functional.pad(image, [0, columns, 0, rows]).contiguous(memory_format=torch.channels_last)


def to_tokens(image: Tensor) -> Tensor:
    """(N, C, H, W) → (N, H·W, C), pixels in row-major order. A view, for a channels-last image."""
    return image.permute(0, 2, 3, 1).flatten(1, 2)


def to_image(tokens: Tensor, height: int, width: int) -> Tensor:
    """(N, H·W, C) → (N, C, H, W), the inverse of :func:`to_tokens`."""
    return tokens.reshape(tokens.shape[0], height, width, tokens.shape[2]).permute(0, 3, 1, 2)


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of each pixel of an (N, C, H, W) image. The result has the input's dtype."""

    def forward(self, x: Tensor) -> Tensor:
        y = torch.layer_norm(x.permute(0, 2, 3, 1), self.normalized_shape, self.weight, self.bias, self.eps)
        return y.to(x.dtype).permute(0, 3, 1, 2)
