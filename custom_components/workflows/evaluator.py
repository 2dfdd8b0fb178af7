"""The engine that takes a cohort through a network, one case at a time."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import EventEnum
from monai.data import Dataset
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from custom_components import distributed
from custom_components.cases.loading import load_cases
from custom_components.errors import InputError
from custom_components.tta import Adapter, Prediction, Vista


class CaseEvents(EventEnum):
    #: A case cannot be used. ``state.output`` is ``[{"case", "refusal"}]``, and there is no iteration for it.
    REFUSED = "case_refused"
    #: The inferer has changed: after a case's result is recorded, or after it has learnt from the site as a whole.
    LEARNT = "inferer_learnt"


class CaseEvaluator(SupervisedEvaluator):
    """An iteration is one case. As in MONAI, ``state.batch`` and ``state.output`` are lists, here of one dictionary.

    The output holds the ``case``, its ``scan``, the ``image`` and the ``prediction`` on the network's grid, and
    ``pred`` as ``postprocessing`` leaves it. The next case is read meanwhile. The inferer does not learn from a
    flagged case.

    Args:
        dataset: its ``data`` are ``Case``s, and its ``transform`` is the preprocessing.

    Attributes:
        cases: this process's share: every Nth case, of N processes. Until the first is read, handlers may drop those
            that need no work.
        steps: how many cases have changed the inferer one by one, in this run and in those that it continues.
        studied: the keys of the scans that it has been offered as a whole site.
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
        self.dataset, self.finish_case, self.steps = dataset, postprocessing or dict, 0
        self.studied: list[str] = []
        self.cases = list(dataset.data)[distributed.rank() :: distributed.processes()]
        self.adapter = inferer if isinstance(inferer, Adapter) else _Plain(inferer)
        self.adapter.bind(network)
        super().__init__(
            device,
            self._items(),
            network,
            inferer=inferer,
            val_handlers=val_handlers,
            event_names=[CaseEvents],
            decollate=False,
        )

    @property
    def cases_learnt(self) -> int:
        return max(one.cases_learnt if isinstance(one, Vista) else one.cases_seen for one in self.adapter.members)

    def state_dict(self) -> Any:
        return {"steps": self.steps, "studied": self.studied, "inferer": self.adapter.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.steps, self.studied = state_dict["steps"], state_dict["studied"]
        self.adapter.load_state_dict(state_dict["inferer"])

    def _items(self) -> Iterator[list[dict[str, Any]]]:
        for data in load_cases(self.cases, self.dataset.transform):
            if "refusal" in data:
                self.state.output = [data]
                self.fire_event(CaseEvents.REFUSED)
            else:
                yield [data]

    def _iteration(self, engine: Any, batchdata: Any) -> Any:
        (data,) = batchdata
        adapter, seen = self.adapter, self.adapter.cases_seen
        learns = adapter.is_stream and not data["scan"].flags
        before = copy.deepcopy(adapter.state_dict()) if adapter.is_stream and not learns else None
        prediction = adapter.predict(data["image"][None].to(self.state.device), self.network)
        if before is not None:
            adapter.load_state_dict(before)
        elif not learns:  # Its random draws then do not depend on which other cases there are.
            for one in (adapter, *adapter.members):
                one.cases_seen = seen
        if not prediction.logits.sum().isfinite():
            raise InputError(f"the network's output for {data['case'].name} is not finite")
        self.steps += learns
        self.state.output = [self.finish_case(data | {"pred": prediction.logits[0], "prediction": prediction})]
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        if learns:
            self.fire_event(CaseEvents.LEARNT)
        return self.state.output


class _Plain(Adapter):
    """An inferer that adapts nothing. It returns logits, or a mapping of ``logits`` and features."""

    def __init__(self, inferer: Inferer) -> None:
        super().__init__()
        self.inferer = inferer

    def _predict(self, image: torch.Tensor, rng: np.random.Generator) -> Prediction:
        result = self.inferer(image, self.source)
        return Prediction(result["logits"], features=result) if isinstance(result, Mapping) else Prediction(result)
