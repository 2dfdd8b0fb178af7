"""From the channels that a network gives to the logits of ET, TC and WT, and from those back to its classes."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from custom_components.errors import InputError
from custom_components.regions import LEVEL_NAMES, LEVELS, REGIONS, meaning_of, region_logits

#: What a model may tell from tumour besides healthy tissue, and the name of a label value that it never had.
_NO_TUMOUR = re.compile(r".*(cavity|resection).*|rc|empty", re.IGNORECASE)
#: Far less than float16 resolves. Of two such logits that are equal, it lets the first win, as an argmax does.
_TIE_BREAK = 1e-4


class Outputs:
    """A network's output channels, by their ``names``: regions under a sigmoid, or classes under a softmax.

    A resection cavity counts as background. As a region, it is painted over the regions that come before it.

    Attributes:
        are_classes: whether one of them is the background.
        order: the channel of each region, or the first of each level.
    """

    def __init__(self, names: Sequence[str]) -> None:
        meanings = ["other" if _NO_TUMOUR.fullmatch(str(name)) else meaning_of(name) or "" for name in names]
        self.count, self.are_classes = len(names), "background" in meanings
        self._others = [channel for channel, meaning in enumerate(meanings) if meaning == "other"]
        levels = [0 if meaning == "other" else LEVELS.get(meaning, -1) for meaning in meanings]
        self._channels = [
            [at for at, found in enumerate(levels) if found == level] for level in range(len(LEVEL_NAMES))
        ]
        are_regions = sorted(meaning for meaning in meanings if meaning != "other") == sorted(REGIONS)
        if not (all(self._channels) and all(meanings) if self.are_classes else are_regions):
            raise InputError(
                f"the list of outputs is {list(names)}; it must name enhancing tumour, tumour core and whole tumour, "
                f"or else {', '.join(LEVEL_NAMES)}, and besides those at most a resection cavity"
            )
        self.order = [group[0] for group in self._channels] if self.are_classes else [*map(meanings.index, REGIONS)]

    def regions(self, logits: Tensor) -> Tensor:
        """The logits of ET, TC and WT (N, 3, ...), in float32 or better."""
        is_rounded = logits.dtype == torch.float16
        channels = logits.to(torch.promote_types(logits.dtype, torch.float32)).unbind(dim=1)
        if self.are_classes:
            if is_rounded:
                channels = tuple(channel - _TIE_BREAK * index for index, channel in enumerate(channels))
            levels = [torch.stack([channels[index] for index in group]).amax(dim=0) for group in self._channels]
            return region_logits(torch.stack(levels, dim=1))
        regions = [[channels[index], *(-channels[at] for at in self._others if at > index)] for index in self.order]
        return torch.stack([torch.stack(bounds).amin(dim=0) for bounds in regions], dim=1)


def level_logits(regions: Tensor) -> Tensor:
    """The inverse of ``region_logits``: the logarithms (N, 4, ...) of the levels' probabilities."""
    enhancing, core, whole = regions.float().cummax(dim=1).values.unbind(dim=1)

    def between(outer: Tensor, inner: Tensor) -> Tensor:
        return logsigmoid(outer) + logsigmoid(-inner) + (-(inner - outer).expm1()).clamp(min=1e-9).log()

    return torch.stack([logsigmoid(-whole), between(whole, core), between(core, enhancing), logsigmoid(enhancing)], 1)


def winning_regions(levels: Tensor) -> Tensor:
    """From the levels' logits, probabilities (N, 3, ...) that exceed 0.5 where the likeliest level is in the region."""
    margins = [levels[:, level:].amax(dim=1) - levels[:, :level].amax(dim=1) for level in REGIONS.values()]
    return torch.stack(margins, dim=1).sigmoid()
