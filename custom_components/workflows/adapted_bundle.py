"""Carrying test-time adaptation from one run to the next."""

import logging
from pathlib import Path

from ignite.engine import Engine, Events

from custom_components import distributed
from custom_components.arguments import Location
from custom_components.models import Model
from custom_components.models.model import FORMAT_VERSION
from custom_components.sites import RunFolder
from custom_components.tta import Adapter

logger = logging.getLogger(__name__)


class AdaptedBundle:
    """At the end of the stream, writes the adapted model and the stream's state as ``bundle/``.

    If the source is such a bundle, of the same method, the stream continues from there; of another, a new one starts
    from its weights. List it before ``Resume``.
    """

    def __init__(self, output: RunFolder, bundle_root: Location, model: Model, adapter: Adapter, method: str) -> None:
        self.site, self.template = output.site, Path(bundle_root)
        self.model, self.adapter, self.method = model, adapter, method

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._continue)
        if not distributed.rank():
            engine.add_event_handler(Events.COMPLETED, self._write)

    def _continue(self) -> None:
        if state := self.model.stream_state(self.method):
            self.adapter.load_state_dict(state)
            logger.info("Continuing from the %d cases that source_bundle has seen.", self.adapter.cases_seen)
        elif other := self.model.stream.get("method"):
            logger.info("source_bundle was adapted by %s; a new stream starts from its weights.", other)

    def _write(self) -> None:
        step = (
            f"Run with the test-time adaptation method `{self.method}`, to case {self.adapter.cases_seen} of a stream."
        )
        stream = {"format_version": FORMAT_VERSION, "method": self.method, "state": self.adapter.state_dict()}
        with self.site.writing("bundle") as folder:
            self.model.save(folder, self.template, step, self.adapter.adapted_weights(), stream)
