"""The engine that takes a cohort through a network, one case at a time."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from custom_components.cases.loading import load_cases
from custom_components.errors import InputError
from custom_components.tta import Adapter, Prediction


class CaseEvaluator(SupervisedEvaluator):
    """Fires ``MODEL_COMPLETED`` for each case, with the transforms' dictionary as its output.

    That holds either a ``refusal``, and then the inferer has not seen the case, or the ``prediction`` on the
    network's grid. The next case is read meanwhile. A resumed run passes over the cases that were finished.

    Args:
        dataset: its ``data`` are ``Case``s, and its ``transform`` is the preprocessing.
    """

    checkpoint_event = IterationEvents.MODEL_COMPLETED

    def __init__(
        self,
        device: torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[Any], Any] | None = None,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        self.dataset, self.finished, self.finish_case = dataset, 0, postprocessing or dict
        if isinstance(inferer, Adapter):
            inferer.bind(network)
        super().__init__(
            device, self._items(), network, len(dataset), inferer=inferer, val_handlers=val_handlers, decollate=False
        )

    def state_dict(self) -> Any:
        return {"finished": self.finished, "inferer": getattr(self.inferer, "state_dict", dict)()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.finished = state_dict["finished"]
        if isinstance(self.inferer, Adapter):
            self.inferer.load_state_dict(state_dict["inferer"])

    def _items(self) -> Iterator[dict[str, Any]]:
        yield from itertools.repeat({}, self.finished)
        yield from load_cases(self.dataset.data[self.finished :], self.dataset.transform)

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        if "image" in batchdata:
            prediction = self._predict(batchdata["image"][None].to(self.state.device))
            if not prediction.logits.sum().isfinite():
                raise InputError(f"the network's output for {batchdata['case'].name} is not finite")
            batchdata = self.finish_case(batchdata | {"pred": prediction.logits[0], "prediction": prediction})
        if batchdata:
            self.finished += 1
            self.state.output = batchdata
            self.fire_event(IterationEvents.MODEL_COMPLETED)
        return {}

    def _predict(self, image: torch.Tensor) -> Prediction:
        if isinstance(self.inferer, Adapter):
            return self.inferer.predict(image, self.network)
        with self.mode(self.network):
            return Prediction(self.inferer(image, self.network))
