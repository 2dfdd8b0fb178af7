"""Watching a training run: its curves, and its best weights."""

import math
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import SupervisedEvaluator

from custom_components import distributed
from custom_components.arguments import Count, checked
from custom_components.errors import InputError


class Curves:
    """Records each epoch's mean loss and learning rate, also for TensorBoard, and validates if it has a ``validator``.

    Attributes:
        rows: ``epoch``, ``iteration``, ``loss``, ``learning_rate`` and, every ``val_interval`` epochs and at the end,
            ``val_dice``.
        best: the row with the highest ``val_dice``, and the ``weights`` of that epoch.
    """

    @checked
    def __init__(self, output: Any, validator: SupervisedEvaluator | None = None, val_interval: Count = 1) -> None:
        self.folder, self.validator, self.val_interval = output.path / "tensorboard", validator, val_interval
        self.rows: list[dict[str, float]] = []
        self.best: dict[str, Any] = {}
        self._total: Any = 0.0  # summed on the device, which then need not wait
        self._writer: Any = None

    def attach(self, engine: Engine) -> None:
        if distributed.rank():
            return
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note_loss)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        engine.add_event_handler(Events.COMPLETED, lambda: self._writer and self._writer.close())

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.best = state["rows"], state["best"]

    def validate(self) -> float:
        """The network's mean Dice on the validation cases, as it is now."""
        assert self.validator is not None
        self.validator.run()
        return float(self.validator.state.metrics["dice"])

    def _note_loss(self, engine: Any) -> None:
        self._total += engine.state.output["loss"].detach()

    def _end_epoch(self, engine: Any) -> None:
        epoch, loss = engine.state.epoch, float(self._total) / engine.state.epoch_length
        self._total = 0.0
        if not math.isfinite(loss):
            raise InputError(f"the loss became {loss} in epoch {epoch}; lower learning_rate")
        row = {"loss": loss, "learning_rate": engine.optimizer.param_groups[0]["lr"]}
        if self.validator and (epoch % self.val_interval == 0 or epoch == engine.state.max_epochs):
            row["val_dice"] = self.validate()
            if row["val_dice"] >= self.best.get("val_dice", 0):
                state = distributed.replica(engine.network).state_dict()
                weights = {name: value.to("cpu", copy=True) for name, value in state.items()}
                self.best = {"epoch": epoch, **row, "weights": weights}
        engine.state.metrics |= {name: row[name] for name in ("loss", "val_dice") if name in row}
        self.rows.append({"epoch": epoch, "iteration": engine.state.iteration, **row})
        self._log(epoch, row)

    def _log(self, epoch: int, row: dict[str, float]) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import, and only training needs it

        self._writer = self._writer or SummaryWriter(self.folder, purge_step=epoch)
        for name, value in row.items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()
