"""Resuming after an interruption as if there had been none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint

from custom_components import distributed
from custom_components.arguments import Natural, checked
from custom_components.files import write_tensors
from custom_components.sites import RunFolder
from custom_components.sites.streams import stream_path
from custom_components.workflows.evaluator import CaseEvaluator, CaseEvents


class Resume:
    """Saves the engine and ``parts`` whenever the engine has finished a unit of work, and restores them at the start.

    List it after the handlers whose state it saves. For an evaluator the unit is a case, each process saves its own,
    and the checkpoint lasts, so that the stream continues when the site grows. For a trainer the unit is an epoch,
    after which all processes are alike.
    """

    def __init__(self, output: RunFolder, parts: Mapping[str, Any] | None = None, name: str = "checkpoint") -> None:
        self.output, self.path, self.parts = output, output.progress / f"{name}.pt", dict(parts or {})

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self.restore)
        if isinstance(engine, CaseEvaluator):
            rank = distributed.rank() if engine.adapter.is_stream else 0  # Otherwise all processes learn the same.
            self.path, self.parts = stream_path(self.output.site, self.output.record, rank), {}
            if rank == distributed.rank():
                engine.add_event_handler(CaseEvents.LEARNT, self.save)
        elif not distributed.rank():
            engine.add_event_handler(Events.EPOCH_COMPLETED, self.save)

    def restore(self, engine: Engine) -> None:
        if self.path.exists():
            Checkpoint.load_objects(self._objects(engine), torch.load(self.path, "cpu", weights_only=True))

    def save(self, engine: Engine) -> None:
        write_tensors(self.path, {name: part.state_dict() for name, part in self._objects(engine).items()})

    def _objects(self, engine: Engine) -> dict[str, Any]:
        scaler = getattr(engine, "scaler", None)
        return self.parts | {"engine": engine} | ({"scaler": scaler} if scaler else {})


class Reseed:
    """Seeds torch by iteration and process, so that its draws do not depend on where the run started."""

    @checked
    def __init__(self, seed: Natural) -> None:
        self.seed = seed

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        seeds = np.random.SeedSequence([self.seed, engine.state.iteration]).generate_state(distributed.processes())
        torch.manual_seed(int(seeds[distributed.rank()]))
