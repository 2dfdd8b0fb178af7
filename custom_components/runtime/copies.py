"""Copies of a network that run faster than it does."""

import copy
import itertools
from typing import Any

import torch
from monai.networks.blocks import ADN, Convolution, UnetBasicBlock, UnetResBlock
from torch import nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils import fuse_conv_bn_eval

from custom_components.runtime.convolution import prefer_onednn
from custom_components.runtime.memory import channels_last
from custom_components.runtime.screening import ScreenedDynUNet, can_screen


def frozen(network: nn.Module) -> nn.Module:
    """A copy in eval mode that needs no gradients. It has the same layers and state dict, so it can be adapted."""
    network = channels_last(copy.deepcopy(network)).eval().requires_grad_(False)
    return prefer_onednn(_rectify_in_place(network))


def for_inference(network: nn.Module, screen: bool = True) -> nn.Module:
    """A snapshot for ``forward`` without gradients. Make a new one when the network's weights or statistics change.

    Batch norm is folded into the convolutions, so the snapshot's layers are not the network's.

    Args:
        screen: on a CPU, let a ``DynUNet`` estimate the logits of plainly healthy tissue; see ``screening``.
    """
    network = frozen(network)
    for block in list(network.modules()):
        _fold_batch_norm(block)
    channels_last(network)
    return ScreenedDynUNet(network).eval() if screen and can_screen(network) else network  # type: ignore[arg-type]


def copy_buffers(source: nn.Module, target: nn.Module) -> None:
    """Give ``target`` the statistics of ``source``, in one GPU kernel for each dtype."""
    pairs = list(zip(target.buffers(), source.buffers(), strict=True))
    for dtype in {own.dtype for own, _ in pairs}:
        owns, theirs = zip(*(pair for pair in pairs if pair[0].dtype == dtype), strict=True)
        torch._foreach_copy_(owns, theirs)


def _fold_batch_norm(block: Any) -> None:
    """Only in the blocks that are known to pass a convolution's output to the norm and to nothing else."""
    if type(block) in (UnetBasicBlock, UnetResBlock):
        for number in "123":
            convolution = getattr(block, f"conv{number}", None)
            if convolution and all(isinstance(layer, _DropoutNd) for layer in getattr(convolution, "adn", ())):
                _fold(convolution, "conv", block, f"norm{number}")
    elif type(block) in (Convolution, nn.Sequential):
        for (first, _), (second, layer) in list(itertools.pairwise(block._modules.items())):
            if type(layer) is ADN and len(layer):
                _fold(block, first, layer, next(layer.named_children())[0])
            else:
                _fold(block, first, block, second)


def _fold(holder: nn.Module, name: str, norm_holder: nn.Module, norm_name: str) -> None:
    layer, norm = getattr(holder, name), getattr(norm_holder, norm_name)
    if type(norm) not in (nn.BatchNorm2d, nn.BatchNorm3d) or not norm.track_running_stats or norm._forward_hooks:
        return
    is_plain = isinstance(layer, _ConvNd) and type(layer).__module__ in (_ConvNd.__module__, prefer_onednn.__module__)
    if is_plain and layer.groups == 1 and set(layer.state_dict()) <= {"weight", "bias"}:
        setattr(holder, name, fuse_conv_bn_eval(layer, norm, layer.transposed).requires_grad_(False))
        setattr(norm_holder, norm_name, nn.Identity())


def _rectify_in_place(network: nn.Module) -> nn.Module:
    """Let each ReLU that directly follows a norm layer overwrite that layer's output, which nothing else reads."""
    for block in network.modules():
        if isinstance(block, nn.Sequential):
            active = [layer for layer in block if not (isinstance(layer, nn.Dropout) and layer.p == 0)]
            for before, layer in itertools.pairwise(active):
                if isinstance(before, nn.BatchNorm3d) and isinstance(layer, nn.ReLU):
                    layer.inplace = True
    return network
