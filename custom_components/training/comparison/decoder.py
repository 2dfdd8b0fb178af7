"""The decoder of any U-shaped 2-D network, found by watching the order in which its layers run."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from custom_components.errors import InputError


class Decoder:
    """Finds layers of ``network``, by their names, from one pass over ``slices`` in eval mode.

    Attributes:
        scales: for each size of map, finest first, the last convolution that reads it.
        channels: how many channels each of those reads.
        layers: every layer with parameters of its own that first runs with or after the coarsest of those.
    """

    @torch.no_grad()
    def __init__(self, network: nn.Module, slices: Tensor) -> None:
        order: list[str] = []
        readers: dict[int, tuple[str, int]] = {}

        def note(name: str, maps: Tensor) -> Tensor:
            order.append(name)
            if isinstance(network.get_submodule(name), nn.Conv2d | nn.ConvTranspose2d):
                readers[maps.shape[2:].numel()] = name, maps.shape[1]
            return maps

        names = [name for name, layer in network.named_modules() if list(layer.parameters(recurse=False))]
        with replacing_inputs(network.eval(), names, note):
            network(slices)
        if len(readers) < 2:
            raise InputError(
                f"this method needs a U-shaped network of 2-D convolutions; {type(network).__name__} is none"
            )
        self.scales, self.channels = zip(*(readers[pixels] for pixels in sorted(readers, reverse=True)), strict=True)
        order = list(dict.fromkeys(order))
        self.layers = order[order.index(self.scales[-1]) :]


@contextlib.contextmanager
def replacing_inputs(network: nn.Module, names: list[str], visit: Callable[[str, Tensor], Tensor]) -> Iterator[None]:
    """Within this, each named layer reads what ``visit`` makes of its name and its first input."""
    with contextlib.ExitStack() as hooks:
        for name in names:
            hook = network.get_submodule(name).register_forward_pre_hook(
                lambda _, inputs, name=name: (visit(name, inputs[0]), *inputs[1:])
            )
            hooks.enter_context(hook)
        yield


@contextlib.contextmanager
def inputs_of(network: nn.Module, names: list[str]) -> Iterator[dict[str, Tensor]]:
    """Within this, what each named layer last read is kept under its name."""
    maps: dict[str, Tensor] = {}

    def keep(name: str, read: Tensor) -> Tensor:
        maps[name] = read
        return read

    with replacing_inputs(network, names, keep):
        yield maps


def cropped(maps: Tensor, like: Tensor) -> Tensor:
    """``maps`` without the padding, below and to the right, that a network added to slices of the size of ``like``."""
    return maps[..., : like.shape[-2], : like.shape[-1]]
