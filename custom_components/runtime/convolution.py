"""Keeping a frozen network's small 3-D convolutions fast on a CPU.

For a batch of one small volume, torch picks a plain kernel that is about ten times slower than oneDNN's.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


def prefer_onednn(network: nn.Module) -> nn.Module:
    """Change the ordinary ``Conv3d`` layers in place. Their parameters and results stay as they are."""
    for layer in network.modules() if torch.backends.mkldnn.is_available() else ():
        if (
            type(layer) is nn.Conv3d
            and (layer.padding_mode, layer.groups, layer.dilation) == ("zeros", 1, (1, 1, 1))
            and layer.padding == tuple(size // 2 for size in layer.kernel_size)
        ):
            layer.__class__ = _Conv3d
    return network


class _Conv3d(nn.Conv3d):
    def forward(self, input: Tensor) -> Tensor:
        is_plain = type(input) is Tensor and input.is_cpu and input.ndim == 5 and input.dtype == torch.float32
        if not is_plain or self.weight.requires_grad or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        if self.stride == (1, 1, 1) and all(size % 2 for size in self.kernel_size):
            return _SameSize.apply(input, self.weight, self.bias)
        return _convolve(input, self.weight, self.bias, self.stride)


class _SameSize(torch.autograd.Function):
    """The input's gradient is again such a convolution, with the kernel mirrored and its channels exchanged."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return _convolve(image, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _convolve(grad, ctx.saved_tensors[0].transpose(0, 1).flip(2, 3, 4), None), None, None


def _convolve(image: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, ...] = (1, 1, 1)) -> Tensor:
    image, weight = (part.contiguous(memory_format=torch.channels_last_3d) for part in (image, weight))
    return torch.mkldnn_convolution(image, weight, bias, [size // 2 for size in weight.shape[2:]], stride, [1] * 3, 1)
