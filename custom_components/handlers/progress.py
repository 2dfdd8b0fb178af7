"""A progress bar with the time left."""

import sys

from ignite.engine import Engine, Events
from tqdm import tqdm

from custom_components import distributed


class Progress:
    """Counts an engine's iterations over the whole run, from where it resumed. List it after ``Resume``."""

    def __init__(self, label: str, unit: str) -> None:
        self.label, self.unit = label, unit

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._close)

    def _open(self, engine: Engine) -> None:
        self.bar = tqdm(
            desc=self.label,
            total=(engine.state.max_epochs or 1) * (engine.state.epoch_length or 0),
            initial=getattr(engine, "finished", engine.state.iteration),
            unit=self.unit,
            mininterval=0.2 if sys.stderr.isatty() else 5,
            smoothing=0.1,
            disable=bool(distributed.rank()),
        )

    def _advance(self, engine: Engine) -> None:
        self.bar.set_postfix(engine.state.metrics, refresh=False)
        self.bar.update(max(engine.state.iteration - self.bar.n, 0))

    def _close(self, engine: Engine) -> None:
        if engine.state.epoch == engine.state.max_epochs:
            self.bar.close()
