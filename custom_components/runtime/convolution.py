"""Keeping a network's small 3-D convolutions fast on a CPU.

For a batch of one small volume, torch picks a plain kernel that is several times slower than oneDNN's.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from custom_components.runtime.memory import channels_last

#: torch picks the plain kernel where channels × the first two sides come to no more than this.
_SMALL = 20480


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
        if not is_plain or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        if self.weight.requires_grad:
            is_small = len(input) == 1 and input.shape[1:4].numel() <= _SMALL
            return _Trained.apply(input, self.weight, self.bias, self.stride) if is_small else super().forward(input)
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


class _Trained(torch.autograd.Function):
    """With gradients for the weights. Maps in oneDNN's own format make torch's backward pass use oneDNN too."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(image, weight)
        ctx.stride = stride
        return _convolve(image, weight, bias, stride)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        image, weight = ctx.saved_tensors
        padding, wanted = [size // 2 for size in weight.shape[2:]], ctx.needs_input_grad[:3]
        grad_image, grad_weight, grad_bias = torch.ops.aten.convolution_backward(
            grad.to_mkldnn(),
            image.to_mkldnn(),
            weight,
            [len(weight)],
            ctx.stride,
            padding,
            [1] * 3,
            False,
            [0] * 3,
            1,
            wanted,
        )
        return (
            channels_last(grad_image.to_dense()) if wanted[0] else None,
            grad_weight,
            grad_bias if wanted[2] else None,
            None,
        )


def _convolve(image: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, ...] = (1, 1, 1)) -> Tensor:
    image, weight = channels_last(image), channels_last(weight)
    return torch.mkldnn_convolution(image, weight, bias, [size // 2 for size in weight.shape[2:]], stride, [1] * 3, 1)
