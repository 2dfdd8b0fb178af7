"""SFADA-Net: a 2-D U-shaped network with a Mamba encoder."""

from torch import Tensor, nn

from custom_components.errors import InputError, check_choice
from custom_components.networks.decoder import ResidualBlock, UpBlock
from custom_components.networks.encoder import EncoderStage, PatchMerging, patch_embedding
from custom_components.networks.layers import padded, pointwise


class SFADANet(nn.Module):
    """Segments slices of any size: (N, in_channels, H, W) → logits (N, out_channels, H, W).

    Four encoder stages of widths C, 2C, 4C and 8C work at 1/2 to 1/16 of the resolution. A residual block doubles
    each stage's width, and the decoder climbs from the deepest of those maps back to the image. The defaults are
    the paper's network, with 24,368,156 parameters; ``dpmkc`` and ``mamba`` give the rows of its Table 6.

    Slices are padded with zeros, below and to the right, to a multiple of 16 and at least 32. No slice affects
    another, and eval mode is deterministic.

    Args:
        in_channels: the number of MRI sequences.
        out_channels: the number of classes, background included.
        width: C, at least 2.
        dpmkc: whether each stage has a DPMKC block.
        mamba: ``"sapm"``; ``"plain"``, without state fusion and prompts; or ``"none"``.

    Example:
        >>> import torch
        >>> SFADANet(width=4)(torch.zeros(2, 4, 45, 37)).shape
        torch.Size([2, 4, 45, 37])
    """

    def __init__(
        self, in_channels: int = 4, out_channels: int = 4, width: int = 48, dpmkc: bool = True, mamba: str = "sapm"
    ) -> None:
        super().__init__()
        check_choice("mamba", mamba, ("sapm", "plain", "none"))
        if not isinstance(width, int) or width < 2:
            raise InputError(f"width is {width!r}; give a whole number of at least 2")
        if not isinstance(dpmkc, bool):
            raise InputError(f"dpmkc is {dpmkc!r}; give True or False")
        self.in_channels = in_channels
        self.out_channels = out_channels
        widths = [width, 2 * width, 4 * width, 8 * width]
        downsamplers = [patch_embedding(in_channels, width), *(PatchMerging(channels) for channels in widths[:-1])]
        self.stages = nn.ModuleList(
            EncoderStage(downsample, channels, dpmkc, mamba)
            for downsample, channels in zip(downsamplers, widths, strict=True)
        )
        self.lift = ResidualBlock(in_channels, width)
        self.skips = nn.ModuleList(ResidualBlock(channels, 2 * channels) for channels in widths)
        self.ups = nn.ModuleList(UpBlock(channels) for channels in reversed(widths))
        self.refine = ResidualBlock(width, width)
        self.head = pointwise(width, out_channels, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2], x.shape[3]
        x = padded(x, 16)
        skips = [self.lift(x)]
        for stage, widen in zip(self.stages, self.skips):  # noqa: B905 (TorchScript has no strict zip)
            x, skip = stage(x)
            skips.append(widen(skip))
        x = skips.pop()
        for up in self.ups:
            x = up(x, skips.pop())
        return self.head(self.refine(x))[:, :, :height, :width].contiguous()
