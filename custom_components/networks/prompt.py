"""Prompt routing: each pixel picks one learnable value, which shifts how it reads the scan's state."""

import torch
from torch import Tensor, nn

from custom_components.networks.layers import pointwise, to_image, to_tokens


def gumbel_noise(logits: Tensor) -> Tensor:
    """Standard Gumbel noise for (N, L, K) logits, at the cost of about one random number a pixel instead of K.

    Each pixel reads K consecutive values, from a random start, of one freshly drawn table. Its own K values are
    therefore independent Gumbel draws, which is all that an unbiased pick needs.
    """
    starts, size = 16384, logits.shape[2]
    uniform = torch.rand(starts + size - 1, device=logits.device).clamp_min(1e-10)
    table = uniform.log().neg().log().neg().to(torch.promote_types(logits.dtype, torch.float32))
    picks = torch.randint(starts, [logits.shape[0] * logits.shape[1]], device=logits.device)
    return table.unfold(0, size, 1).index_select(0, picks).view(logits.shape)


class PromptRouter(nn.Module):
    """``P = pool[argmax(router(x) + noise)]``: (N, C, H, W) → (N, 1, H, W).

    In training this is a hard Gumbel-softmax: the router learns through ``softmax(router(x) + noise) · pool``.
    In eval mode there is no noise. Neither argmax nor softmax sees a shift, so the router ends without a log-softmax.
    """

    def __init__(self, channels: int, pool_size: int = 128) -> None:
        super().__init__()
        hidden = max(channels // 3, 1)
        self.pool = nn.Parameter(torch.empty(pool_size).uniform_(-1 / pool_size, 1 / pool_size))
        self.router = nn.Sequential(
            pointwise(channels, hidden, bias=True), nn.GELU(), pointwise(hidden, pool_size, bias=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        logits = to_tokens(self.router(x))
        if self.training:
            logits = gumbel_noise(logits).add_(logits)
        picks = logits.detach().max(dim=2).indices
        prompt = self.pool.gather(0, picks.flatten()).view(picks.shape)
        if self.training:
            soft = logits.softmax(dim=2) @ self.pool.detach().to(logits.dtype)
            prompt = prompt + (soft - soft.detach()).to(prompt.dtype)
        return to_image(prompt.unsqueeze(2), x.shape[2], x.shape[3])
