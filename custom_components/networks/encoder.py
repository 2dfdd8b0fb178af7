"""One stage of SFADA-Net's encoder, and the two ways in which a stage halves the resolution."""

from torch import Tensor, nn

from custom_components.networks.dpmkc import DPMKC
from custom_components.networks.layers import ChannelNorm, pointwise
from custom_components.networks.sapm import SAPM


def patch_embedding(in_channels: int, channels: int) -> nn.Module:
    """A 2×2 convolution of stride 2, then layer norm: (N, in_channels, H, W) → (N, channels, H/2, W/2)."""
    return nn.Sequential(nn.Conv2d(in_channels, channels, 2, stride=2), ChannelNorm(channels))


class PatchMerging(nn.Module):
    """``Linear(LayerNorm(each 2×2 patch's four pixels, row by row))``: (N, C, H, W) → (N, 2C, H/2, W/2)."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.norm = ChannelNorm(4 * in_channels)
        self.reduce = pointwise(4 * in_channels, 2 * in_channels)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        patches = x.permute(0, 2, 3, 1).reshape(batch, height // 2, 2, width // 2, 2 * channels).transpose(2, 3)
        return self.reduce(self.norm(patches.flatten(3).permute(0, 3, 1, 2)))


class EncoderStage(nn.Module):
    """Downsampling, one DPMKC, then ``x ← x + SAPM(LayerNorm(x))`` twice.

    Returns x, for the next stage, and ``MLP(LayerNorm(x))``, for the decoder; both have ``channels`` channels.
    """

    def __init__(self, downsample: nn.Module, channels: int, dpmkc: bool, mamba: str) -> None:
        super().__init__()
        self.downsample = downsample
        self.dpmkc = DPMKC(channels) if dpmkc else nn.Identity()
        self.mamba = nn.ModuleList(
            nn.Sequential(ChannelNorm(channels), SAPM(channels, plain=mamba == "plain"))
            for _ in range(0 if mamba == "none" else 2)
        )
        self.mlp = nn.Sequential(
            ChannelNorm(channels),
            pointwise(channels, 4 * channels, bias=True),
            nn.GELU(),
            pointwise(4 * channels, channels, bias=True),
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.dpmkc(self.downsample(x))
        for layer in self.mamba:
            x = x + layer(x)
        return x, self.mlp(x)
