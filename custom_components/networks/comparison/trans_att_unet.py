"""TransAttUnet: a U-Net with attention at its bottleneck, and skips between its decoder's scales."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, scaled_dot_product_attention

from custom_components.arguments import Count, checked
from custom_components.errors import InputError
from custom_components.networks.layers import padded, pointwise, to_image, to_tokens

_POSITIONS = 32


def unit(in_channels: int, middle: int, out_channels: int) -> nn.Module:
    """Twice a 3×3 convolution, batch norm and ReLU."""
    layers: list[nn.Module] = []
    for before, after in ((in_channels, middle), (middle, out_channels)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class Bottleneck(nn.Module):
    """The sum of attention between the pixels and attention between the channels of (N, C, H, W)::

    x + gain·softmax(Q·Kᵀ)·V              Q, K and V are linear in x; the gain starts at 0
    Dropout(softmax(X·Xᵀ / √C))·X         X (C, H·W) is x plus a learnt embedding of column and row
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key = (pointwise(channels, channels // 8, bias=True) for _ in range(2))
        self.value, self.gain = pointwise(channels, channels, bias=True), nn.Parameter(torch.zeros(1))
        self.columns, self.rows = (nn.Parameter(torch.rand(channels // 2, _POSITIONS)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        query, key, value = (to_tokens(layer(x)) for layer in (self.query, self.key, self.value))
        spatial = x + self.gain * to_image(scaled_dot_product_attention(query, key, value, scale=1), height, width)
        positions = torch.broadcast_tensors(self.columns[:, None, :width], self.rows[:, :height, None])
        maps = (x + torch.cat(positions)).flatten(2)
        mixed = scaled_dot_product_attention(maps, maps, maps, dropout_p=0.1 * self.training, scale=channels**-0.5)
        return spatial + mixed.unflatten(2, (height, width))


class TransAttUnet(nn.Module):
    """Segments slices of up to 512 × 512: (N, in_channels, H, W) → logits (N, out_channels, H, W).

    The encoder's units have the widths C, 2C, 4C, 8C and 8C. Each unit of the decoder reads the encoder's skip and the
    outputs of the two units before it. The defaults are the published size: 22,663,874 parameters with three input
    channels and one class.

    Args:
        width: C.
    """

    @checked
    def __init__(self, in_channels: Count = 4, out_channels: Count = 4, width: Count = 64) -> None:
        super().__init__()
        widths = [factor * width for factor in (1, 2, 4, 8, 8)]
        self.encoder = nn.ModuleList(map(unit, [in_channels, *widths[:-1]], widths, widths))
        self.bottleneck = Bottleneck(widths[-1])
        factors = ((16, 8, 4), (16, 8, 2), (8, 4, 1), (4, 2, 1))
        self.decoder = nn.ModuleList(unit(*(factor * width for factor in own)) for own in factors)
        self.head = pointwise(2 * width, out_channels, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        if max(x.shape[2:]) > 16 * _POSITIONS:
            raise InputError(f"TransAttUnet takes slices of up to 512 pixels a side, not {list(x.shape[2:])}")
        skips = [self.encoder[0](padded(x, 16))]
        for layer in self.encoder[1:]:
            skips.append(layer(max_pool2d(skips[-1], 2)))
        last = [self.bottleneck(skips.pop())]
        for layer in self.decoder:
            last = [interpolate(part, scale_factor=2, mode="bilinear", align_corners=True) for part in last]
            last = [last[-1], layer(torch.cat([skips.pop(), *last], dim=1))]
        return self.head(torch.cat(last, dim=1))[:, :, : x.shape[2], : x.shape[3]]
