"""The engine that takes a cohort through a network, one case at a time."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from custom_components import distributed
from custom_components.cases.loading import load_cases
from custom_components.errors import InputError
from custom_components.tta import Adapter, Prediction


class CaseEvaluator(SupervisedEvaluator):
    """Fires ``MODEL_COMPLETED`` for each case, with the transforms' dictionary as its output.

    That holds either a ``refusal``, and then the inferer has not seen the case, or the ``prediction`` on the
    network's grid. The next case is read meanwhile. A resumed run passes over the cases that were finished.
    Of N processes, each takes every Nth case; ``index`` is a case's place in the whole cohort.

    Args:
        dataset: its ``data`` are ``Case``s, and its ``transform`` is the preprocessing.
    """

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
        self.indices = range(len(dataset))[distributed.rank() :: distributed.processes()]
        self.adapter = inferer if isinstance(inferer, Adapter) else _Plain(inferer)
        self.adapter.bind(network)
        super().__init__(
            device,
            self._items(),
            network,
            max(len(self.indices), 1),
            inferer=inferer,
            val_handlers=val_handlers,
            decollate=False,
        )

    def state_dict(self) -> Any:
        return {"finished": self.finished, "inferer": self.adapter.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.finished = state_dict["finished"]
        self.adapter.load_state_dict(state_dict["inferer"])

    def _items(self) -> Iterator[dict[str, Any]]:
        yield from itertools.repeat({}, self.finished if self.indices else 1)
        left = self.indices[self.finished :]
        loaded = load_cases([self.dataset.data[index] for index in left], self.dataset.transform)
        yield from (data | {"index": index} for index, data in zip(left, loaded, strict=True))

    def _iteration(self, engine: Any, batchdata: dict[str, Any]) -> dict[str, Any]:
        if "image" in batchdata:
            prediction = self.adapter.predict(batchdata["image"][None].to(self.state.device), self.network)
            if not prediction.logits.sum().isfinite():
                raise InputError(f"the network's output for {batchdata['case'].name} is not finite")
            batchdata = self.finish_case(batchdata | {"pred": prediction.logits[0], "prediction": prediction})
        if batchdata:
            self.finished += 1
            self.state.output = batchdata
            self.fire_event(IterationEvents.MODEL_COMPLETED)
        return {}


class _Plain(Adapter):
    """An inferer that adapts nothing. It returns logits, or a mapping of ``logits`` and features."""

    def __init__(self, inferer: Inferer) -> None:
        super().__init__()
        self.inferer = inferer

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        result = self.inferer(image, self.source)
        return Prediction(result["logits"], features=result) if isinstance(result, Mapping) else Prediction(result)
