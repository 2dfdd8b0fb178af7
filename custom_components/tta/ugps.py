"""Uncertainty-guided patch swap (UGPS)."""

import math

import torch

#: The mean side of a voxel when a BraTS volume is resized to the paper's 160 × 192 × 160.
PAPER_VOXEL_MM = (240 * 240 * 155 / (160 * 192 * 160)) ** (1 / 3)


def dilation_size(voxel_mm: float) -> int:
    """The odd number of voxels nearest to the length that 15 cover on the paper's grid."""
    return 2 * math.floor(15 * PAPER_VOXEL_MM / voxel_mm / 2) + 1


def binary_entropy(probabilities: torch.Tensor) -> torch.Tensor:
    """−p·ln p − (1 − p)·ln(1 − p), which is 0 at p = 0 and p = 1."""
    tiny, rest = torch.finfo(probabilities.dtype).tiny, 1 - probabilities
    entropy = probabilities.clamp(min=tiny).log_().mul_(probabilities)
    return entropy.addcmul_(rest.clamp(min=tiny).log_(), rest).neg_()


def uncertain_region(probabilities: torch.Tensor, quantile: float, size: int) -> torch.Tensor:
    """The voxels (X, Y, Z) whose mean entropy over (1, C, X, Y, Z) reaches its ``quantile``, dilated by a cube."""
    entropy = sum(binary_entropy(probabilities)[0].unbind(), torch.zeros((), device=probabilities.device))
    above = entropy.numel() - math.ceil(quantile * (entropy.numel() - 1))
    return dilate(entropy >= entropy.flatten().topk(above, sorted=False).values.min(), size)


def dilate(mask: torch.Tensor, size: int) -> torch.Tensor:
    """Dilate by a cube of odd ``size``, one axis at a time, the reach more than doubling with each pass."""
    for axis, length in enumerate(mask.shape):
        reach, wanted = 0, min(size // 2, length - 1)
        while reach < wanted:
            step = min(reach + 1, wanted - reach)
            grown = mask.clone()
            grown.narrow(axis, step, length - step).logical_or_(mask.narrow(axis, 0, length - step))
            grown.narrow(axis, 0, length - step).logical_or_(mask.narrow(axis, step, length - step))
            mask, reach = grown, reach + step
    return mask


def swap_patches(image: torch.Tensor, region: torch.Tensor, pair: tuple[int, int]) -> torch.Tensor:
    """The view of ``image`` (1, C, X, Y, Z) in which the sequences ``pair`` have changed places inside ``region``."""
    view = image.clone()
    for target, source in (pair, pair[::-1]):
        view[0, target] = torch.where(region, image[0, source], image[0, target])
    return view
