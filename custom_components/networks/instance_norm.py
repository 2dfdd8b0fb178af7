"""Instance norm that leaves channels-last images where they are."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from custom_components.networks.layers import is_eager
from custom_components.runtime import channels_last, own_precision


class InstanceNorm(nn.GroupNorm):
    """``(x − mean) / √(variance + ε)`` over each channel of each (N, C, H, W) image, then an optional scale and shift.

    On a CPU, ``InstanceNorm2d`` copies a channels-last image to the other layout, and ``GroupNorm`` reads it one
    pixel at a time, too few values to fill a vector register. This works on whole rows of W·C values instead.
    Anywhere else it is a group norm with one channel a group, which takes the fewest kernels. The result has the
    input's dtype, also under CUDA's autocast.
    """

    def __init__(self, channels: int, affine: bool = False) -> None:
        super().__init__(channels, channels, affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            if is_eager() and x.is_cpu and x.element_size() >= 4:
                return _RowWiseNorm.apply(x, self.weight, self.bias, self.eps)
            if is_eager() and not x.is_cpu:
                return self._on_gpu(x)
        return torch.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    @torch.jit.unused
    def _on_gpu(self, x: Tensor) -> Tensor:
        """A GPU's group norm writes channels first. Each later reader would copy that back, in both passes."""
        weight, bias = (self.weight.to(x.dtype), self.bias.to(x.dtype)) if self.affine else (None, None)
        with own_precision(x):
            return channels_last(torch.group_norm(x, self.num_groups, weight, bias, self.eps))


def _rows(image: Tensor) -> Tensor:
    """(N, C, H, W) → (N, H, W·C)."""
    return image.permute(0, 2, 3, 1).flatten(2)


def _image(rows: Tensor, channels: int) -> Tensor:
    """(N, H, W·C) → (N, C, H, W)."""
    return rows.unflatten(2, (-1, channels)).permute(0, 3, 1, 2)


def _means(rows: Tensor, channels: int) -> Tensor:
    """Each image's channel means: (N, H, W·C) → (N, C)."""
    return rows.sum(dim=1).unflatten(1, (-1, channels)).mean(dim=1) / rows.shape[1]


def _along_row(values: Tensor, width: int) -> Tensor:
    """(N, C) → (N, 1, W·C)."""
    return values[:, None].expand(-1, width, -1).reshape(len(values), 1, -1)


class _RowWiseNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
        channels, width = x.shape[1], x.shape[3]
        rows = _rows(x)
        centred = rows - _along_row(_means(rows, channels), width)
        out = centred * centred
        inverse_std = torch.rsqrt(_means(out, channels) + eps)
        scale = inverse_std if weight is None else inverse_std * weight
        torch.mul(centred, _along_row(scale, width), out=out)
        if bias is not None:
            out += bias.repeat(width)
        ctx.save_for_backward(centred, inverse_std, scale)
        return _image(out, channels).detach()  # autograd forbids in-place work on a view that is made here

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        """With x̂ the normalised image, ``∂x = scale · (grad − mean(grad) − x̂ · mean(grad · x̂))``."""
        centred, inverse_std, scale = ctx.saved_tensors
        _, channels, height, width = grad.shape
        grad = _rows(grad)
        out = centred * grad
        offset, slope = _means(grad, channels), _means(out, channels) * inverse_std
        torch.addcmul(_along_row(-scale * offset, width), grad, _along_row(scale, width), out=out)
        out.addcmul_(centred, _along_row(scale * slope * inverse_std, width), value=-1)
        grad_weight = slope.sum(dim=0) * (height * width) if ctx.needs_input_grad[1] else None
        grad_bias = offset.sum(dim=0) * (height * width) if ctx.needs_input_grad[2] else None
        return _image(out, channels), grad_weight, grad_bias, None
