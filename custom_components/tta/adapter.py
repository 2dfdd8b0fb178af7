"""The interface of test-time adaptation: an ``Inferer`` that may learn from the cases it is called on."""

import copy
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.utils import convert_to_dst_type
from torch import nn

from custom_components import runtime
from custom_components.arguments import Natural, checked
from custom_components.metrics import Reliability, estimate_reliability
from custom_components.metrics.confidence import SURE
from custom_components.regions import activate

#: What training records of the source's cases for the methods that need it, by name.
Summaries = Mapping[str, torch.Tensor]


class Prediction(NamedTuple):
    """One case's result, each map (1, C, X, Y, Z).

    Attributes:
        logits: the answer.
        source_logits: the unadapted network's answer, if it differs.
        disagreement: the variance of the probabilities across views.
        note: what the user should know about this case's adaptation.
        features: a 2-D network's inner maps (1, slices, ...) by name, for selection.
        second_opinion: levels (1, 1, X, Y, Z) from another view of the case, which sharpen ``reliability``.
        unblended_logits: where the answer is a blend, one network's own, on which ``reliability`` is calibrated.
    """

    logits: torch.Tensor
    source_logits: torch.Tensor | None = None
    disagreement: torch.Tensor | None = None
    note: str = ""
    features: Mapping[str, torch.Tensor] | None = None
    second_opinion: torch.Tensor | None = None
    unblended_logits: torch.Tensor | None = None

    def reliability(self, voxel_ml: float, sure: float = SURE) -> Reliability:
        """The answer's estimated Dice, given the volume of a voxel of the network's grid and the model's ``sure``."""
        logits = self.logits if self.unblended_logits is None else self.unblended_logits
        return estimate_reliability(activate(logits), voxel_ml, self.second_opinion, sure)


class Adapter(Inferer):
    """Predicts without adapting; the adapting methods extend it.

    An adapter works on its own copies and never changes the network that it is given. It keeps one stream, which
    starts afresh when it is given another network. The caller's gradient mode and autocast do not matter. It never
    sees a label.

    Args:
        episodic: start from the source model for every case, rather than carry on from the last.
        seed: with a case's place in the stream, decides every random draw.
    """

    @checked
    def __init__(self, episodic: bool = False, seed: Natural = 0) -> None:
        self.episodic, self.seed = episodic, seed
        self._bound: weakref.ref[nn.Module] | None = None
        self._fast_source: nn.Module | None = None
        self._limit_memory = runtime.MemoryBound()
        self.cases_seen = 0

    def __call__(self, inputs: torch.Tensor, network: nn.Module) -> torch.Tensor:  # type: ignore[override]
        """Logits (N, C, X, Y, Z) for inputs (N, 4, X, Y, Z). The items of a batch are successive cases."""
        logits = torch.cat([self.predict(image, network).logits for image in inputs.split(1)])
        return convert_to_dst_type(logits, inputs, dtype=logits.dtype)[0]

    def predict(self, image: torch.Tensor, network: nn.Module) -> Prediction:
        """Adapt to one case (1, 4, X, Y, Z) and segment it."""
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(image.device.type, enabled=False):
            self.bind(network)
            if self.episodic:
                self.reset()
            image = image.as_tensor() if isinstance(image, MetaTensor) else image
            image = image.clone() if image.is_inference() else image.detach()
            image = runtime.channels_last(image.to(torch.promote_types(image.dtype, torch.float32)))
            prediction = self._predict(image, np.random.default_rng([self.seed, self.cases_seen]))
        self.cases_seen += 1
        self._limit_memory()
        return prediction

    def bind(self, network: nn.Module) -> None:
        """Start a stream on ``network``, unless that is the current one's."""
        if self._bound is None or self._bound() is not network:
            runtime.keep_freed_memory()
            self.source, self._fast_source = runtime.frozen(network), None
            self.reset()
            self._bound = weakref.ref(network)

    def reset(self) -> None:
        """Forget every case."""
        self.cases_seen = 0

    @property
    def members(self) -> list["Adapter"]:
        """Those that work on one network each: this one, or those of an ensemble."""
        return [self]

    @property
    def is_stream(self) -> bool:
        """Whether predicting a case changes the answers for later ones."""
        return bool(self._parts())

    def unadapted(self, image: torch.Tensor) -> torch.Tensor:
        """The source network's logits, by the fastest way. They carry no gradient."""
        if self._fast_source is None:
            self._fast_source = runtime.for_inference(self.source)
        return runtime.forward(self._fast_source, image)

    def adapted_weights(self) -> dict[str, torch.Tensor]:
        """The state dict of the network as adapted so far."""
        return self.source.state_dict()

    def state_dict(self) -> dict[str, Any]:
        """The stream's state: with the source network, all that is needed to resume."""
        return {"cases_seen": self.cases_seen} | {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from ``state``. Call ``bind`` first."""
        self.cases_seen, self._fast_source = state["cases_seen"], None  # The state may hold the source's weights.
        for name, part in self._parts().items():
            saved = copy.deepcopy(state[name])
            if isinstance(part, torch.optim.Optimizer):  # its moments, but this run's rates
                saved["param_groups"] = part.state_dict()["param_groups"]
            part.load_state_dict(saved)

    def _parts(self) -> dict[str, Any]:
        """Everything that carries state from one case to the next."""
        return {}

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        return Prediction(self.unadapted(image))
