"""What a finished training run leaves: the bundle, the curves and the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from custom_components import distributed
from custom_components.arguments import Fraction, Location, Natural, checked
from custom_components.files import file_hash
from custom_components.models import Model
from custom_components.models.model import DECLARATION
from custom_components.models.parsing import build_network
from custom_components.sites import Cohort, RunFolder
from custom_components.training import Examples
from custom_components.training.curves import Curves
from custom_components.training.summaries import summarise_source

#: The running statistics already span about this many batches.
_FEWEST_BATCHES = 10


class TrainingResults:
    """Writes the weights that validated best as ``bundle/``, with ``curves.csv`` and ``report.html``.

    Args:
        averaged_batches: first replace batch norm's statistics by their mean over this many augmented batches, but
            no more than a fifth of the run's steps.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        bundle_root: Location,
        model: Model,
        cohort: Cohort,
        curves: Curves,
        training: Examples,
        validation: Examples,
        sequence_dropout: Fraction = 0.0,
        averaged_batches: Natural = 0,
    ) -> None:
        self.output, self.template, self.model, self.cohort = output, Path(bundle_root), model, cohort
        self.curves, self.training, self.validation = curves, training, validation
        self.sequence_dropout, self.averaged_batches = sequence_dropout, averaged_batches

    def attach(self, engine: Engine) -> None:
        if not distributed.rank():
            engine.add_event_handler(Events.COMPLETED, self)

    def __call__(self, engine: Any) -> None:
        network, best = self.model.network, self.curves.best
        network.load_state_dict(best["weights"])
        score, batches = best["val_dice"], min(self.averaged_batches, engine.state.iteration // 5)
        if batches >= _FEWEST_BATCHES:
            engine.average_statistics(batches)
            score = self.curves.validate()
        kind = "generated phantoms" if self.cohort.is_phantoms else "labelled cases"
        summary = (
            f"Trained on {len(self.training)} {kind} for {engine.state.max_epochs} epochs; epoch {best['epoch']} was "
            f"kept, with a mean Dice of {100 * score:.1f} on {len(self.validation)} for validation."
        )
        self.model.metadata[DECLARATION]["copes_with_missing_sequence"] = self.sequence_dropout > 0
        self.model.summaries = summarise_source(network, self.model.spatial_dims, self.training)
        trained = network.state_dict()  # may also have heads that only training uses
        weights = {name: trained[name] for name in build_network(self.model.network_def).state_dict()}
        with self.output.site.writing("bundle") as folder:
            self.model.save(folder, self.template, summary, weights)
        self.output.problems |= self.training.refusals | self.validation.refusals
        write_curves(self.output, "Training", summary, self.curves)


def write_curves(output: RunFolder, title: str, summary: str, curves: Curves, missing: Sequence[Any] = ()) -> None:
    """Write ``curves.csv`` and the report that draws it, which lists any selected slices that are ``missing``."""
    rows = [row | {"learning_rate": f"{row['learning_rate']:.3g}"} for row in curves.rows]
    output.write_table("curves.csv", ("epoch", "iteration", "loss", "learning_rate", "val_dice"), rows)
    for name in output.site.listing("tensorboard"):
        if Path(name).name.startswith("events.out.tfevents."):  # TensorBoard appends to these itself.
            output.site.claim(name, file_hash(output.path / name))
    output.write_report("training", title, summary=summary, rows=curves.rows, missing=missing)
