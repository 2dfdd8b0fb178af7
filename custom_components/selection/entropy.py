"""A pixel's uncertainty."""

import torch
from torch import Tensor


def entropy_map(probabilities: Tensor, brain: Tensor) -> Tensor:
    """``−Σₖ pₖ·ln pₖ`` inside the brain and 0 outside: (…, K, H, W) and (…, H, W) → float32 (…, H, W)."""
    entropy = torch.zeros(brain.shape, dtype=torch.float32, device=probabilities.device)
    for probs in probabilities.unbind(dim=-3):
        probs = probs.float()
        entropy -= probs.clamp(1e-30, 1).log_().mul_(probs)
    return entropy.mul_(brain.to(entropy.device, torch.bool))
