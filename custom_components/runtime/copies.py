"""Copies of a network that run faster than it does."""

import copy
import itertools

from torch import nn

from custom_components.runtime.convolution import prefer_onednn
from custom_components.runtime.memory import channels_last


def frozen(network: nn.Module) -> nn.Module:
    """A copy in eval mode that needs no gradients. It has the same layers and state dict, so it can be adapted."""
    network = channels_last(copy.deepcopy(network)).eval().requires_grad_(False)
    return prefer_onednn(_rectify_in_place(network))


def for_inference(network: nn.Module) -> nn.Module:
    """A snapshot for ``forward`` without gradients. Make a new one when the network's weights or statistics change."""
    return frozen(network)


def _rectify_in_place(network: nn.Module) -> nn.Module:
    """Let each ReLU that directly follows a norm layer overwrite that layer's output, which nothing else reads."""
    for block in network.modules():
        if isinstance(block, nn.Sequential):
            active = [layer for layer in block if not (isinstance(layer, nn.Dropout) and layer.p == 0)]
            for before, layer in itertools.pairwise(active):
                if isinstance(before, nn.BatchNorm3d) and isinstance(layer, nn.ReLU):
                    layer.inplace = True
    return network
