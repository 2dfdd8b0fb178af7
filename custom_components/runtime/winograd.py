"""A 3-D convolution with a fifth of the multiplications, for a CPU: Winograd's F(6, 3) along the first two axes.

A tile of 8 × 8 lines of voxels is mixed into 64 other lines, each of those takes one 1-D convolution, and the results
are mixed into 6 × 6 lines of output. The direct way takes 324 such convolutions. The results differ by about 1e-5.
"""

import itertools

import torch
from torch import Tensor, nn

from custom_components.runtime.convolution import _Conv3d

_POINTS = (0, 1, -1, 0.5, -0.5, 2, -2)
_OUT, _IN = 6, 8
#: With fewer input channels or voxels, the mixing costs more than is saved.
_FEWEST_CHANNELS, _FEWEST_VOXELS = 32, 4096
#: The voxels of one call to oneDNN: enough to pay for the call.
_VOXELS_A_CALL = 4096


def _evaluation(terms: int) -> Tensor:
    """Takes the coefficients of a polynomial to its values at the points, and at infinity."""
    rows = [[point**power for power in range(terms)] for point in _POINTS]
    return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64)


_MIX_INPUT, _MIX_KERNEL, _MIX_OUTPUT = (
    matrix.float().contiguous() for matrix in (_evaluation(_IN).inverse().T, _evaluation(3), _evaluation(_OUT).T)
)
#: This line enters every line of output with the weight 1, so it can carry the bias.
_UNWEIGHTED = _POINTS.index(1) * (_IN + 1)


class WinogradConv3d(_Conv3d):
    """A ``Conv3d`` whose zero padding keeps the size. It takes the short way where no gradient is needed."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.backends.mkldnn.is_available():
            return nn.Conv3d.forward(self, input)
        is_plain = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        suits = (self.kernel_size, self.stride) == ((3, 3, 3), (1, 1, 1)) and self.in_channels >= _FEWEST_CHANNELS
        if torch.is_grad_enabled() or not is_plain or not suits or input.shape[2:].numel() < _FEWEST_VOXELS:
            return super().forward(input)
        mixed = torch.kron(_MIX_KERNEL, _MIX_KERNEL) @ self.weight.permute(2, 3, 0, 4, 1).reshape(9, -1)
        kernels = mixed.view(_IN**2, self.out_channels, 1, 3, -1).movedim(-1, 2)
        output = input.new_empty(len(input), *input.shape[2:], self.out_channels)
        for volume, result in zip(input.movedim(1, -1).contiguous(), output, strict=True):
            corners = list(itertools.product(*(range(0, side, _OUT) for side in volume.shape[:2])))
            count = max(_VOXELS_A_CALL // volume.shape[2], 1)
            for first in range(0, len(corners), count):
                self._convolve(volume, kernels, result, corners[first : first + count])
        return output.movedim(-1, 1)

    def _convolve(self, volume: Tensor, kernels: Tensor, result: Tensor, corners: list[tuple[int, ...]]) -> None:
        """Fill the tiles of ``result`` that start at ``corners``. It and ``volume`` are (X, Y, Z, C)."""
        lines = volume.new_empty(_IN, _IN, len(corners), volume[0, 0].numel())
        for index, (x, y) in enumerate(corners):
            (across, rows), (along, columns) = _inputs(x, volume.shape[0]), _inputs(y, volume.shape[1])
            half = (across @ volume[rows, columns].flatten(1)).view(_IN, along.shape[1], -1)
            for part, line in zip(half, lines[:, :, index], strict=True):
                torch.mm(along, part, out=line)

        products = result.new_empty(_IN**2, len(corners), *result.shape[2:])
        for index, image in enumerate(lines.view(_IN**2, 1, len(corners), *volume.shape[2:]).movedim(-1, 2)):
            bias = self.bias if index == _UNWEIGHTED else None
            products[index] = torch.mkldnn_convolution(image, kernels[index], bias, [0, 1], [1, 1], [1, 1], 1)[
                0
            ].movedim(0, -1)

        for (x, y), product in zip(corners, products.view(_IN, _IN, len(corners), -1).unbind(2), strict=True):
            tile = result[x : x + _OUT, y : y + _OUT]
            half = torch.bmm(_MIX_OUTPUT[: tile.shape[1]].expand(_IN, -1, -1), product)
            torch.mm(_MIX_OUTPUT[: len(tile)], half.flatten(1), out=tile.view(len(tile), -1))


def _inputs(start: int, size: int) -> tuple[Tensor, slice]:
    """The mixing of what a tile reads along one axis, and where that lies. Beyond the volume there are zeros."""
    first, last = max(start - 1, 0), min(start + _OUT + 1, size)
    return _MIX_INPUT[:, first - start + 1 : last - start + 1], slice(first, last)
