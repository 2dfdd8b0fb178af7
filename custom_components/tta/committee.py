"""An ensemble's adapters, side by side."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.data import MetaTensor
from torch import nn

from custom_components.errors import InputError
from custom_components.tta.adapter import Adapter, Prediction

#: The entries of an ensemble's image's ``meta``: each model's own image and placement, and what they were made of.
VIEWS, ORIGINAL = "views", "original"


class Committee(Adapter):
    """Each member adapts its own network, on its own grid, as it would alone. Their probabilities are averaged.

    The network is a ``ModuleList``, and an image is one that the ensemble's grid has made.
    """

    def __init__(self, members: Sequence[Adapter]) -> None:
        super().__init__()
        self._members = list(members)

    @property
    def members(self) -> list[Adapter]:
        return self._members

    @property
    def is_stream(self) -> bool:
        return any(member.is_stream for member in self.members)

    def bind(self, network: Any) -> None:
        for member, own in zip(self.members, network, strict=True):
            member.bind(own)

    def reset(self) -> None:
        super().reset()
        for member in self.members:
            member.reset()

    @torch.no_grad()
    def predict(self, image: torch.Tensor, network: nn.Module) -> Prediction:
        meta = image.meta if isinstance(image, MetaTensor) else {}
        if VIEWS not in meta or not torch.equal(image.as_subclass(torch.Tensor)[0].cpu(), meta[ORIGINAL]):
            raise InputError("an ensemble's models have their own images, so no transform may follow ToNetworkGridd")
        self.bind(network)
        after, before, notes = [], [], []
        for index, (member, (own, placement)) in enumerate(zip(self.members, meta[VIEWS], strict=True)):
            member.cases_seen = self.cases_seen
            answer = member.predict(own[None].to(image.device), network.get_submodule(str(index)))
            after.append(placement.probabilities(answer.logits))
            if answer.source_logits is not None:
                before.append(placement.probabilities(answer.source_logits))
            if answer.note:
                notes.append(f"model {index + 1}: {answer.note}")
        self.cases_seen += 1
        variance, mean = torch.var_mean(torch.stack(after), dim=0, correction=0)
        source_logits = torch.stack(before).mean(dim=0).logit(1e-6) if before else None
        return Prediction(mean.logit(1e-6), source_logits, variance, "; ".join(notes))

    def adapted_weights(self) -> dict[str, torch.Tensor]:
        return joint_weights([member.adapted_weights() for member in self.members])

    def state_dict(self) -> dict[str, Any]:
        return {"cases_seen": self.cases_seen, "members": [member.state_dict() for member in self.members]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A member whose state is None starts afresh."""
        self.cases_seen = state["cases_seen"]
        for member, own in zip(self.members, state["members"], strict=True):
            if own is not None:
                member.load_state_dict(own)


def joint_weights(weights: Sequence[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """The state dict of an ensemble's network from those of its members. One model's is its own."""
    if len(weights) == 1:
        return weights[0]
    return {f"{index}.{name}": value for index, own in enumerate(weights) for name, value in own.items()}
