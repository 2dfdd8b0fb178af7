"""What the handlers that record cases in a site have in common."""

import logging
from abc import ABC, abstractmethod
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import IterationEvents

from custom_components import distributed
from custom_components.cases import Case
from custom_components.files import read_json, write_json
from custom_components.sites import Cohort, RunFolder
from custom_components.workflows.evaluator import CaseEvaluator, CaseEvents

logger = logging.getLogger(__name__)


class CaseResults(ABC):
    """Leaves a ``CaseEvaluator`` only the cases that need work, records each, and at the end writes the views.

    A refusal is not recorded for good: the next run tries that case again.
    """

    def __init__(self, output: RunFolder, cohort: Cohort) -> None:
        self.output, self.site, self.cohort = output, output.site, cohort

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start)
        engine.add_event_handler(CaseEvents.REFUSED, self._refuse)
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._add_case)
        engine.add_event_handler(Events.COMPLETED, self._complete)

    @abstractmethod
    def _is_done(self, case: Case, engine: CaseEvaluator) -> bool:
        """Whether the site has this case's result."""

    @abstractmethod
    def _add_case(self, engine: Any) -> None:
        """Record the case in ``engine.state.output``."""

    @abstractmethod
    def _finish(self, engine: CaseEvaluator) -> None:
        """Write the views, in the first process. The refusals are in ``output.problems``."""

    def _start(self, engine: CaseEvaluator) -> None:
        share = len(engine.cases)
        engine.cases = [case for case in engine.cases if not self._is_done(case, engine)]
        self._refusals: dict[str, str] = {}
        if done := share - len(engine.cases):
            logger.info("%d of the %d cases are already finished.", done, share)

    def _refuse(self, engine: Any) -> None:
        (data,) = engine.state.output
        self._refusals[data["case"].name] = data["refusal"]

    def _complete(self, engine: CaseEvaluator) -> None:
        files = [self.output.progress / f"refusals{rank}.json" for rank in range(distributed.processes())]
        if distributed.rank():
            write_json(files[distributed.rank()], self._refusals)
        distributed.barrier()
        if distributed.rank():
            return
        for file in files[1:]:
            self._refusals |= read_json(file)
        self.output.problems |= dict(sorted(self._refusals.items()))
        self.cohort.keep_phantoms(self.site)
        self._finish(engine)
