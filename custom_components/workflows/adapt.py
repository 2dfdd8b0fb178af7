"""What adaptation on annotated slices leaves."""

import logging
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from custom_components import distributed
from custom_components.annotation import Annotations
from custom_components.models import Model
from custom_components.sites import Cohort, RunFolder
from custom_components.training.curves import Curves
from custom_components.workflows.training_results import write_curves

logger = logging.getLogger(__name__)


class AdaptationResults:
    """Says at the start which slices are missing. At the end, writes the student as ``bundle/``, with the report."""

    def __init__(
        self,
        output: RunFolder,
        bundle_root: str,
        model: Model,
        cohort: Cohort,
        annotations: Annotations,
        curves: Curves,
    ) -> None:
        self.output, self.template, self.model = output, Path(bundle_root), model
        self.cohort, self.annotations, self.curves = cohort, annotations, curves

    def attach(self, engine: Engine) -> None:
        if distributed.rank():
            return
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _start(self) -> None:
        annotations, listing = self.annotations, self.output.path / "annotations.csv"
        self.output.write_table(listing.name, ("case", "axis", "slice", "status"), annotations.rows)
        logger.info(annotations.summary())
        if annotations.missing:
            logger.info("%d are missing; %s says which and why.", len(annotations.missing), listing)

    def _finish(self, engine: Any) -> None:
        kind = "simulated annotations" if self.annotations.is_simulated else "annotations"
        count = len(self.cohort.cases) - len(engine.slices.refusals)
        cases = f"{count} phantoms" if self.cohort.is_phantoms else f"{count} cases"
        summary = (
            f"Adapted by Mean Teacher for {engine.state.iteration} iterations, on {cases} with {kind} of "
            f"{len(engine.slices.images)} slices."
        )
        with self.output.site.writing("bundle") as folder:
            self.model.save(folder, self.template, summary, engine.student.state_dict())
        self.output.problems |= self.annotations.problems | engine.slices.refusals
        write_curves(self.output, "Adaptation on annotated slices", summary, self.curves, self.annotations.missing)
