"""A 3-D convolution with a fifth of the multiplications, for a CPU: Winograd's F(6, 3) along the first two axes.

A tile of 8 × 8 lines of voxels is mixed into 64 other lines, each of those takes one 1-D convolution, and the results
are mixed into 6 × 6 lines of output. The direct way takes 324 such convolutions. The results differ by about 1e-5.
"""

import functools
import itertools

import torch
from torch import Tensor, nn

from custom_components.runtime.convolution import _Conv3d
from custom_components.runtime.memory import in_threads

_POINTS = (0, 1, -1, 0.5, -0.5, 2, -2)
_OUT, _IN = 6, 8
#: With fewer input channels or voxels, the mixing costs more than is saved.
_FEWEST_CHANNELS, _FEWEST_VOXELS = 32, 4096
#: The voxels of one call to oneDNN: enough to pay for the call.
_VOXELS_A_CALL = 2560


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
    """A ``Conv3d`` whose zero padding keeps the size. It takes the short way where no gradient is needed.

    A list of maps stands for their concatenation along the channels, which the short way never stores.
    """

    def forward(self, input: Tensor | list[Tensor]) -> Tensor:
        parts = [input] if isinstance(input, Tensor) else input
        if not torch.backends.mkldnn.is_available():
            return nn.Conv3d.forward(self, _joined(parts, 1))
        if not self._suits(parts[0]):
            return super().forward(_joined(parts, 1))
        mixed = torch.kron(_MIX_KERNEL, _MIX_KERNEL) @ self.weight.permute(2, 3, 0, 4, 1).reshape(9, -1)
        kernels = mixed.view(_IN**2, self.out_channels, 1, 3, -1).movedim(-1, 2)
        batch, _, *shape = parts[0].shape
        output = parts[0].new_empty(batch, *shape, self.out_channels)
        corners = list(itertools.product(*(range(0, side, _OUT) for side in shape[:2])))
        count = max(_VOXELS_A_CALL // shape[2], 1)
        groups = [corners[first : first + count] for first in range(0, len(corners), count)]
        for result, *volumes in zip(output, *(part.movedim(1, -1).contiguous() for part in parts), strict=True):
            in_threads(functools.partial(self._convolve, volumes, kernels, result), groups)
        return output.movedim(-1, 1)

    def _suits(self, maps: Tensor) -> bool:
        is_plain = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        is_large = self.in_channels >= _FEWEST_CHANNELS and maps.shape[2:].numel() >= _FEWEST_VOXELS
        is_cube = (self.kernel_size, self.stride) == ((3, 3, 3), (1, 1, 1))
        return is_plain and is_large and is_cube and not torch.is_grad_enabled()

    @torch.inference_mode()
    def _convolve(self, volumes: list[Tensor], kernels: Tensor, result: Tensor, corners: list[tuple[int, ...]]) -> None:
        """Fill the tiles of ``result`` that start at ``corners``. It and ``volumes`` are (X, Y, Z, C)."""
        depth = result.shape[2]
        lines = result.new_empty(_IN, _IN, len(corners), depth * self.in_channels)
        for index, (x, y) in enumerate(corners):
            (across, rows), (along, columns) = _inputs(x, result.shape[0]), _inputs(y, result.shape[1])
            tile = _joined([volume[rows, columns] for volume in volumes], -1)
            half = (across @ tile.flatten(1)).view(_IN, along.shape[1], -1)
            for part, line in zip(half, lines[:, :, index], strict=True):
                torch.mm(along, part, out=line)

        products = result.new_empty(_IN**2, len(corners), *result.shape[2:])
        for index, image in enumerate(lines.view(_IN**2, 1, len(corners), depth, -1).movedim(-1, 2)):
            bias = self.bias if index == _UNWEIGHTED else None
            (product,) = torch.mkldnn_convolution(image, kernels[index], bias, [0, 1], [1, 1], [1, 1], 1)
            products[index] = product.movedim(0, -1)

        for (x, y), product in zip(corners, products.view(_IN, _IN, len(corners), -1).unbind(2), strict=True):
            tile = result[x : x + _OUT, y : y + _OUT]
            half = torch.bmm(_MIX_OUTPUT[: tile.shape[1]].expand(_IN, -1, -1), product)
            torch.mm(_MIX_OUTPUT[: len(tile)], half.flatten(1), out=tile.view(len(tile), -1))


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _inputs(start: int, size: int) -> tuple[Tensor, slice]:
    """The mixing of what a tile reads along one axis, and where that lies. Beyond the volume there are zeros."""
    first, last = max(start - 1, 0), min(start + _OUT + 1, size)
    return _MIX_INPUT[:, first - start + 1 : last - start + 1], slice(first, last)
