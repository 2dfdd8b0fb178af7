"""Saving what test-time adaptation has learnt."""

from pathlib import Path

from ignite.engine import Engine, Events

from custom_components.bundling import Model, RunFolder
from custom_components.bundling.export import write_bundle
from custom_components.tta import Adapter


class AdaptedBundle:
    """At the end of the stream, writes the adapted model as ``bundle/``."""

    def __init__(self, output: RunFolder, bundle_root: str, model: Model, adapter: Adapter, method: str) -> None:
        self.folder, self.template = output.path / "bundle", Path(bundle_root)
        self.model, self.adapter, self.method = model, adapter, method

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.COMPLETED, self)

    def __call__(self) -> None:
        step = f"Run on {self.adapter.cases_seen} unlabelled cases with the adaptation method `{self.method}`."
        write_bundle(self.folder, self.template, self.model, self.adapter.adapted_weights(), step)
