"""A 3-D convolution that needs 2.25 times fewer multiplications on a CPU: Winograd's F(6, 3) along the first axis.

Eight planes are mixed into eight others, each of those takes one 2-D convolution, and the results are mixed into six
planes of output. The direct way takes eighteen 2-D convolutions for them. The results differ by about 1e-5.
"""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from custom_components.runtime.convolution import _Conv3d

_PLANES = 6
_POINTS = (0, 1, -1, 0.5, -0.5, 2, -2)
#: With fewer input channels, or smaller planes, the mixing and the calls cost more than is saved.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 32, 256


def _evaluation(terms: int) -> Tensor:
    """Takes the coefficients of a polynomial to its values at the points, and at infinity."""
    rows = [[point**power for power in range(terms)] for point in _POINTS]
    return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64)


_MIX_INPUT, _MIX_KERNEL, _MIX_OUTPUT = (
    matrix.float().contiguous()
    for matrix in (_evaluation(_PLANES + 2).inverse().T, _evaluation(3), _evaluation(_PLANES).T)
)


class WinogradConv3d(_Conv3d):
    """A ``Conv3d`` with zero padding that keeps the size. It takes the short way where no gradient is needed."""

    def forward(self, input: Tensor) -> Tensor:
        is_plain = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        suits = self.kernel_size[0] == 3 and self.stride == (1, 1, 1) and self.in_channels >= _FEWEST_CHANNELS
        if torch.is_grad_enabled() or not is_plain or not suits or input.shape[3:].numel() < _FEWEST_PIXELS:
            return super().forward(input)
        mixed = torch.einsum("nd,kcdhw->nkhwc", _MIX_KERNEL, self.weight).contiguous().movedim(-1, 2)
        output = input.new_empty(len(input), *input.shape[2:], self.out_channels)
        for volume, result in zip(input.movedim(1, -1).contiguous(), output, strict=True):
            self._convolve(volume, mixed, result)
        return output.movedim(-1, 1)

    def _convolve(self, volume: Tensor, kernels: Tensor, result: Tensor) -> None:
        """``volume`` and ``result`` are (D, H, W, C)."""
        padding = [size // 2 for size in self.kernel_size[1:]]
        products = result.new_empty(len(kernels), *result.shape[1:])
        # The values at the point 1 enter every output plane with the weight 1, so they can carry the bias.
        biases = [self.bias if index == _POINTS.index(1) else None for index in range(len(kernels))]
        for start in range(0, len(volume), _PLANES):
            first, last = max(start - 1, 0), min(start + _PLANES + 1, len(volume))
            mixing = _MIX_INPUT[:, first - start + 1 : last - start + 1]
            planes = (mixing @ volume[first:last].flatten(1)).view(-1, 1, *volume.shape[1:]).movedim(-1, 2)
            for plane, kernel, bias, product in zip(planes, kernels, biases, products, strict=True):
                product.copy_(conv2d(plane, kernel, bias, padding=padding)[0].movedim(0, -1))
            part = result[start : start + _PLANES].flatten(1)
            torch.mm(_MIX_OUTPUT[: len(part)], products.flatten(1), out=part)
