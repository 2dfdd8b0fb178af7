"""Adapting a model on annotated slices: a 3-D one by fine-tuning, a 2-D one by Mean Teacher."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.data import Dataset
from torch import nn

from custom_components import distributed
from custom_components.annotation import Annotations
from custom_components.arguments import Count, Location, Natural, Weight, checked
from custom_components.errors import InputError, counted
from custom_components.metrics import Verdict
from custom_components.metrics.confidence import SURE_AFTER_SLICES
from custom_components.metrics.verdict import joint_verdict
from custom_components.models import Model
from custom_components.sites import Cohort, RunFolder
from custom_components.training import AnnotatedImage, SiteSlices, learn_annotations, place_annotations
from custom_components.training.curves import Curves
from custom_components.training.methods import slice_learner
from custom_components.training.schedule import PolynomialDecay
from custom_components.training.slice_learner import SliceLearner
from custom_components.training.slice_tuning import Tuned
from custom_components.tta.committee import joint_weights
from custom_components.workflows.lazy import Learnable
from custom_components.workflows.progress import Progress
from custom_components.workflows.resume import Reseed, Resume
from custom_components.workflows.training_results import write_curves

logger = logging.getLogger(__name__)
ANNOTATION_COLUMNS = ("case", "axis", "slice", "status", "round")


class FineTuning:
    """Fine-tunes ``output``'s 3-D model on its annotations, and writes the better of before and after as ``bundle/``.

    Each model of an ensemble is fine-tuned and judged by itself. The curves are the first one's.

    Args:
        template: the bundle whose configs the new one takes.
        max_iterations, learning_rate: None keeps those of ``learn_annotations``.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        dataset: Dataset,
        template: Location,
        max_iterations: Count | None = None,
        learning_rate: Weight | None = None,
        seed: Natural = 0,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        if distributed.processes() > 1:
            raise InputError("fine-tuning on annotated slices runs in one process; start it without torchrun")
        self.model: Model = output.inputs["model"]
        self.planes, self.dataset, curves = output.inputs["annotations"].require(), dataset, Curves(output)
        self.results = AdaptationResults(
            output, template, self.model, output.cohort, output.inputs["annotations"], curves
        )
        self.handlers = [[curves, *train_handlers, Resume(output, {"curves": curves})]]
        self.handlers += [
            [*train_handlers, Resume(output, name=f"model{n}")] for n in range(1, len(self.model.members))
        ]
        self.settings: dict[str, Any] = {"max_iterations": max_iterations, "seed": seed}
        if learning_rate is not None:
            self.settings["learning_rate"] = learning_rate

    def run(self) -> None:
        self.results.announce()
        refusals: dict[str, str] = {}
        tuned = [self._tune(index, refusals) for index in range(len(self.model.members))]
        weights, verdict = joint_weights([one.weights for one in tuned]), joint_verdict([one.verdict for one in tuned])
        self.results.write(weights, verdict, f"Fine-tuned for {tuned[0].steps} iterations", refusals)

    def _tune(self, index: int, refusals: dict[str, str]) -> Tuned:
        model, cases, transform = self.model.members[index], self.dataset.data, self.dataset.transform
        with_planes = [case for case in cases if case.name in self.planes]
        without = [case for case in cases if case.name not in self.planes]
        annotated = Learnable(with_planes, transform, functools.partial(self._placed, index))
        others = Learnable(without, transform, lambda data: self.model.views(data)[index][0])
        handlers = [*self.handlers[index], Progress("fine-tuning", "step")]
        settings: dict[str, Any] = self.settings | {"whole_images": model.has_fixed_size, "handlers": handlers}
        tuned = learn_annotations(model.network, annotated, others, model.voxel_mm, **settings)
        if tuned.verdict.use_after:
            model.sure = SURE_AFTER_SLICES
        refusals |= annotated.refusals | others.refusals
        return tuned

    def _placed(self, index: int, data: Mapping[str, Any]) -> AnnotatedImage:
        image, placement = self.model.views(data)[index]
        return place_annotations(image, data["scan"], placement, self.planes[data["case"].name])


@checked
def mean_teacher(
    output: RunFolder,
    dataset: Dataset,
    template: Location,
    optimizer: torch.optim.Optimizer,
    max_iterations: Count,
    seed: Natural = 0,
    network: nn.Module | None = None,
    train_handlers: Sequence[Any] = (),
    method: str | None = None,
    **settings: Any,
) -> SliceLearner:
    """The engine that adapts ``output``'s 2-D model on its annotations, and writes it as ``bundle/``.

    Args:
        network: what the engine calls, if not the model's network: its wrapper for several processes.
        method: a comparison method to use in place of Mean Teacher.
        settings: further keywords of ``MeanTeacher``, or of that method.
    """
    model, annotations, curves = output.inputs["model"], output.inputs["annotations"], Curves(output)
    learner = slice_learner(method)
    labels = annotations if learner.needs_annotations else None
    slices = SiteSlices(output.cohort.cases, dataset.transform, model.grid, labels, seed=seed)
    handlers = [
        Reseed(seed),
        PolynomialDecay(optimizer),
        curves,
        *train_handlers,
        Resume(output, {"network": model.network, "optimizer": optimizer, "curves": curves}),
        AdaptationResults(output, template, model, output.cohort, annotations, curves),
        Progress("adapting", "step"),
    ]
    network = model.network if network is None else network
    return learner(
        model.device, network, optimizer, slices, max_iterations, model.voxel_mm, handlers=handlers, **settings
    )


class AdaptationResults:
    """Says at the start which slices are missing. At the end, writes the verdict, ``bundle/`` and the report.

    As a handler it serves a ``SliceLearner``.
    """

    def __init__(
        self,
        output: RunFolder,
        bundle_root: Location,
        model: Model,
        cohort: Cohort,
        annotations: Annotations,
        curves: Curves,
    ) -> None:
        self.output, self.template, self.model = output, Path(bundle_root), model
        self.cohort, self.annotations, self.curves = cohort, annotations, curves

    def attach(self, engine: Engine) -> None:
        if not distributed.rank():
            engine.add_event_handler(Events.STARTED, self.announce)
            engine.add_event_handler(Events.COMPLETED, self._finish)

    def announce(self) -> None:
        if not self.annotations.count:
            return
        self.output.write_table("annotations.csv", ANNOTATION_COLUMNS, self.annotations.rows)
        logger.info(self.annotations.summary())
        if missing := self.annotations.missing:
            logger.info("%d are missing; %s says which and why.", len(missing), self.output.path / "annotations.csv")

    def write(
        self, weights: Mapping[str, torch.Tensor], verdict: Verdict | None, how: str, refusals: Mapping[str, str]
    ) -> None:
        kind = "simulated annotations" if self.annotations.is_simulated else "annotations"
        cases = f"{len(self.cohort.cases) - len(refusals)} {'phantoms' if self.cohort.is_phantoms else 'cases'}"
        count = self.annotations.count
        labels = f"with {kind} of {counted(count, 'slice')}" if count else "without labels"
        summary = f"{how}, on {cases} {labels}."
        if verdict:
            logger.info(verdict.sentence)
            self.output.record["verdict"] = asdict(verdict)
            summary += f" {verdict.sentence}" + ("" if verdict.use_after else " These weights are the ones before it.")
        with self.output.site.writing("bundle") as folder:
            self.model.save(folder, self.template, summary, weights)
        self.output.problems |= self.annotations.problems | dict(refusals)
        title = "Adaptation on annotated slices" if self.annotations.count else "Adaptation without labels"
        write_curves(self.output, title, summary, self.curves, self.annotations.missing)

    def _finish(self, engine: SliceLearner) -> None:
        weights, verdict = engine.result()
        self.write(weights, verdict, f"Adapted by {engine.title} for {engine.steps} iterations", engine.slices.refusals)
