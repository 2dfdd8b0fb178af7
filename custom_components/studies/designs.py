"""What one trial of each kind of study does."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom_components.arguments import Count, checked
from custom_components.bundling import Cohort, RunFolder
from custom_components.bundling.stages import run_stage, stage_parser
from custom_components.errors import InputError, check_choice
from custom_components.selection import SELECTORS
from custom_components.studies.study import Trial
from custom_components.tta import METHODS


class StreamDesign:
    """``vista_tta`` takes the cases as one stream, in the seed's order. A method's settings are that bundle's keys."""

    note = "Each trial is one unlabelled stream, in an order that its seed draws."

    def __init__(self, bundle_root: str, shared: Mapping[str, Any]) -> None:
        self.bundle, self.shared = Path(bundle_root), shared

    def check(self, settings: Mapping[str, Any]) -> None:
        check_choice("method", settings["method"], METHODS)
        stage_parser(self.bundle, ["inference"], {**self.shared, **settings})

    def run(self, trial: Trial) -> list[RunFolder]:
        own = {"seed": trial.seed, "cohort#only": trial.test, "output_dir": trial.folder}
        return [run_stage(self.bundle, ["inference", "evaluate"], {**self.shared, **trial.settings, **own})]


class AnnotationDesign:
    """Select in the pool, simulate annotation with its labels, adapt, and score on the cases held out.

    Besides the selectors there are ``source_only``, which does not adapt, and ``full``, which fine-tunes on every slice
    of the pool for as many iterations. A method's settings are ``method``, ``budget``, ``source_bundle``, and under
    ``selection`` and ``adaptation`` any key of those stages.
    """

    note = "Annotation is simulated from the labels. Every case is scored by a model that has not seen it."

    @checked
    def __init__(
        self,
        bundle_root: str,
        cohort: Cohort,
        folds: Count,
        shared: Mapping[str, Any],
        defaults: Mapping[str, Any],
    ) -> None:
        if folds < 2:
            raise InputError("folds must be at least 2: some cases are annotated, and others scored")
        self.bundles, self.labels = Path(bundle_root).parent, cohort.location
        self.shared, self.defaults = shared, defaults

    def check(self, settings: Mapping[str, Any]) -> None:
        check_choice("method", settings["method"], ["source_only", "full", *SELECTORS])
        for key in settings:
            check_choice("a method's setting", key, ["method", *self.defaults])
        selection, adaptation = self._stage_settings(settings)
        stage_parser(self.bundles / "rugs_selection", ["inference"], selection)
        stage_parser(self.bundles / "sfada_net", ["adapt"], adaptation)

    def run(self, trial: Trial) -> list[RunFolder]:
        selection, adaptation = self._stage_settings(trial.settings)
        model, stages = selection["source_bundle"], []

        def stage(bundle: str, configs: list[str], name: str, settings: Mapping[str, Any]) -> Path:
            cases = trial.test if name == "test" else trial.pool
            own = {"seed": trial.seed, "cohort#only": cases, "output_dir": trial.folder / name}
            stages.append(run_stage(self.bundles / bundle, configs, {**self.shared, **settings, **own}))
            return stages[-1].path

        if trial.settings["method"] != "source_only":
            chosen = stage("rugs_selection", ["inference"], "selection", selection)
            inputs = {"selection": chosen, "annotations_dir": self.labels}
            model = stage("sfada_net", ["adapt"], "adaptation", adaptation | inputs) / "bundle"
        stage("sfada_net", ["inference", "evaluate"], "test", {"source_bundle": model})
        return stages

    def _stage_settings(self, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        merged = {**self.defaults, **settings}
        selection = {"method": merged["method"], "budget": merged["budget"], "results#pictures": False}
        adaptation = {}
        if merged["method"] == "full":
            selection |= {"method": "random", "budget": "all"}
            adaptation = {"unsupervised_weight": 0, "trainer#labelled_batch": 16}
        model = {"source_bundle": merged["source_bundle"]}
        return (
            model | selection | self.defaults["selection"] | merged["selection"],
            model | self.defaults["adaptation"] | adaptation | settings.get("adaptation", {}),
        )
