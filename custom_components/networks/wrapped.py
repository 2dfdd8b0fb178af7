"""Any segmentation network, seen with this project's inputs and outputs."""

from collections.abc import Callable, Sequence

import torch
from monai.inferers import SimpleInferer
from torch import nn

from custom_components.errors import InputError
from custom_components.regions import LEVEL_NAMES, REGIONS, SEQUENCES, meaning_of, parse_sequence_order

_CLASSES = (*LEVEL_NAMES[:3], "ET")


class WrappedNetwork(nn.Module):
    """Takes T1, T1c, T2 and FLAIR and gives the logits of ET, TC and WT, whatever ``network`` takes and gives.

    Args:
        network: a 3-D network that returns logits.
        sequences: its input channels, in order.
        outputs: its output channels: the three regions (under a sigmoid), or background, oedema, non-enhancing core
            and enhancing tumour (under a softmax).
        inferer: how to run it on a volume, such as a ``SlidingWindowInferer``.

    >>> model = WrappedNetwork(nn.Conv3d(4, 3, 1), ["T1c", "T1", "T2", "FLAIR"], ["TC", "WT", "ET"])
    >>> model(torch.zeros(1, 4, 2, 2, 2)).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    def __init__(
        self,
        network: nn.Module,
        sequences: Sequence[str],
        outputs: Sequence[str],
        inferer: Callable[..., torch.Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.inferer = network, inferer or SimpleInferer()
        self.input_order = [SEQUENCES.index(name) for name in parse_sequence_order(sequences, "the list of inputs")]
        if len(self.input_order) != len(SEQUENCES):
            raise InputError(f"the list of inputs is {list(sequences)}; the model must take {', '.join(SEQUENCES)}")
        meanings = [meaning_of(name) or "" for name in outputs]
        wanted = _CLASSES if "background" in meanings else tuple(REGIONS)
        if sorted(meanings) != sorted(wanted):
            raise InputError(
                f"the list of outputs is {list(outputs)}; it must name enhancing tumour, tumour core and whole tumour, "
                f"or else {', '.join(LEVEL_NAMES)}"
            )
        self.output_order = [meanings.index(name) for name in wanted]

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits = self.inferer(image[:, self.input_order], self.network)
        if not isinstance(logits, torch.Tensor) or logits.shape[1:] != (len(self.output_order), *image.shape[2:]):
            raise InputError(
                f"the network must return one tensor: {len(self.output_order)} channels of its input's size"
            )
        logits = logits[:, self.output_order]
        if len(self.output_order) == len(REGIONS):
            return logits
        odds = [logits[:, level:].logsumexp(dim=1) - logits[:, :level].logsumexp(dim=1) for level in REGIONS.values()]
        return torch.stack(odds, dim=1)
