"""Adapting to a site without labels, and carrying that from one run to the next."""

import functools
import logging
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events

from custom_components import distributed
from custom_components.arguments import Location
from custom_components.errors import counted
from custom_components.files import digest
from custom_components.models import Model
from custom_components.models.model import FORMAT_VERSION
from custom_components.sites import RunFolder
from custom_components.training import learn_site
from custom_components.tta import Adapter, Vista
from custom_components.workflows.evaluator import CaseEvaluator, CaseEvents
from custom_components.workflows.lazy import Learnable
from custom_components.workflows.progress import Progress
from custom_components.workflows.resume import Resume

logger = logging.getLogger(__name__)


class AdaptedBundle:
    """Has ``vista`` learn from the new cases before any is segmented, and writes the adapted model as ``bundle/``.

    If the source is such a bundle, of the same method, adaptation continues from its state; of another, it starts from
    its weights. List it before ``Resume``.
    """

    def __init__(self, output: RunFolder, bundle_root: Location, model: Model, adapter: Adapter, method: str) -> None:
        self.output, self.template = output, Path(bundle_root)
        self.model, self.adapter, self.method = model, adapter, method

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._continue)
        engine.add_event_handler(Events.EPOCH_STARTED, self._learn)
        if not distributed.rank():
            engine.add_event_handler(Events.COMPLETED, self._write)

    def _continue(self) -> None:
        if state := self.model.stream_state(self.method):
            self.adapter.load_state_dict(state)
            logger.info("Continuing from what source_bundle has learnt.")
        elif other := self.model.stream.get("method"):
            logger.info("source_bundle was adapted by %s; %s starts from its weights.", other, self.method)

    def _learn(self, engine: CaseEvaluator) -> None:
        """Every process learns the same from the whole cohort, so that its masks are those of a single process."""
        learners = [one for one in self.adapter.members if isinstance(one, Vista) and one.learns]
        if not learners:
            return
        keys = [(case, self.output.site.scan_key(case)) for case in self.output.cohort.cases if not case.problem]
        new = [case for case, key in keys if key not in engine.studied]
        earlier = [case for case, key in keys if key in engine.studied]
        if not new:
            return
        logger.info("Learning from the site's %s, without labels.", counted(len(new), "new case"))
        attempt = digest([self.output.fingerprint, [key for _, key in keys], engine.studied])
        for index, (member, learner) in enumerate(zip(self.model.members, learners, strict=True)):
            pick = functools.partial(self._image, index)
            fresh, known = (Learnable(cases, engine.dataset.transform, pick) for cases in (new, earlier))
            handlers = [Resume(self.output, name=f"{attempt}{index or ''}"), Progress("learning", "step")]
            learning = learn_site(learner, member.network, fresh, known, handlers)
            if learning.note:
                logger.warning("Note: %s.", learning.note)
        engine.studied = sorted({*engine.studied, *(key for _, key in keys)})
        engine.fire_event(CaseEvents.LEARNT)

    def _image(self, member: int, data: dict[str, Any]) -> torch.Tensor:
        return self.model.views(data)[member][0]

    def _write(self, engine: CaseEvaluator) -> None:
        step = f"Adapted without labels by `{self.method}`, on {counted(engine.cases_learnt, 'case')} of a site."
        stream = {"format_version": FORMAT_VERSION, "method": self.method, "state": self.adapter.state_dict()}
        with self.output.site.writing("bundle") as folder:
            self.model.save(folder, self.template, step, self.adapter.adapted_weights(), stream)
