"""A progress bar with the time left."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from ignite.engine import Engine, Events
from tqdm import tqdm

from custom_components import distributed
from custom_components.workflows.evaluator import CaseEvaluator, CaseEvents

_WATCHERS: list[Callable[[str, int, int], None]] = []


@contextlib.contextmanager
def watching(watcher: Callable[[str, int, int], None]) -> Iterator[None]:
    """Meanwhile, every bar's step calls ``watcher`` with the bar's label, its count and its total."""
    _WATCHERS.append(watcher)
    try:
        yield
    finally:
        _WATCHERS.remove(watcher)


class Progress:
    """Counts an evaluator's cases, or a trainer's iterations over the whole run, from where it resumed.

    List it after any other handler of ``EXCEPTION_RAISED``: it re-raises the error, so later ones are not called.
    """

    def __init__(self, label: str, unit: str) -> None:
        self.label, self.unit = label, unit
        self.bar: tqdm | None = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._open)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._abort)
        if isinstance(engine, CaseEvaluator):
            engine.add_event_handler(CaseEvents.REFUSED, self._advance)

    def _open(self, engine: Engine) -> None:
        if self.bar is not None:
            return
        steps = (engine.state.max_epochs or 1) * (engine.state.epoch_length or 0)
        total = len(engine.cases) if isinstance(engine, CaseEvaluator) else steps
        self.bar = tqdm(
            desc=self.label,
            total=total,
            initial=engine.state.iteration,
            unit=self.unit,
            mininterval=0.2 if sys.stderr.isatty() else 5,
            smoothing=0.1,
            disable=bool(distributed.rank()) or not total,
        )

    def _advance(self, engine: Engine) -> None:
        assert self.bar is not None
        self.bar.set_postfix(engine.state.metrics, refresh=False)
        self.bar.update()
        for watcher in _WATCHERS:
            watcher(self.label, self.bar.n, self.bar.total)
        if self.bar.n == self.bar.total:
            self.bar.close()

    def _abort(self, engine: Engine, error: BaseException) -> None:
        """End the bar's line before the error's message. Ignite swallows an error that a handler does not raise."""
        if self.bar is not None:
            self.bar.close()
        raise error
