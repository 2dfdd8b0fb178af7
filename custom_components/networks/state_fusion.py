"""Grouped structure-aware state fusion: gives the states of a 1-D scan their 2-D neighbours back."""

import torch
from torch import Tensor, nn

from custom_components.networks.layers import pointwise


class StateFusion(nn.Module):
    """``ĥ = concat_g(w_g / (Σ w + 1e-6) · Filter_g(h_g))`` over four groups of channels, on (N, E, H, W).

    ``Filter_g`` is a depth-wise 3×3 of dilation g = 1…4 with replicate padding, and w = σ(MLP(h)) holds four weights
    a pixel. Where E is no multiple of four, the first groups have one channel more.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.group_sizes = [len(group) for group in torch.arange(channels).tensor_split(4)]
        self.filters = nn.Parameter(torch.ones(channels, 1, 3, 3))
        hidden = max(channels // 8, 1)
        self.weigh = nn.Sequential(
            pointwise(channels, hidden, bias=True), nn.LeakyReLU(), pointwise(hidden, 4, bias=True), nn.Sigmoid()
        )

    def forward(self, states: Tensor) -> Tensor:
        raw = self.weigh(states)
        weights = (raw / (raw.sum(dim=1, keepdim=True) + 1e-6)).split(1, dim=1)
        # PyTorch's CPU kernel returns wrong gradients for a dilated depth-wise filter in channels-last bfloat16.
        layout = torch.contiguous_format if raw.is_cpu and raw.element_size() < 4 else torch.channels_last
        filters = self.filters.split(self.group_sizes)
        fused = []
        for index, group in enumerate(states.split(self.group_sizes, dim=1)):
            dilation = index + 1
            group = group.contiguous(memory_format=layout)
            group = nn.functional.pad(group, [dilation, dilation, dilation, dilation], mode="replicate")
            group = torch.conv2d(group, filters[index], dilation=[dilation, dilation], groups=self.group_sizes[index])
            fused.append(group * weights[index])
        return torch.cat(fused, dim=1)
