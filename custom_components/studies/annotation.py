"""One trial of adaptation on annotated slices."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom_components.arguments import Count, Location, checked
from custom_components.errors import InputError, check_choice
from custom_components.selection import SELECTORS
from custom_components.sites import Cohort, RunFolder
from custom_components.studies.study import Trial
from custom_components.workflows.stages import companion, run_stage, stage_parser

_EVERY_SLICE = {"method": "random", "budget": "all"}
#: The methods that are no selector, with what they set in the stages.
_BOUNDS: dict[str, dict[str, dict[str, Any]]] = {
    "source_only": {},
    "target_only": {},
    "full": {"selection": _EVERY_SLICE, "adaptation": {"unsupervised_weight": 0, "trainer#labelled_batch": 16}},
    "pseudo_labels": {
        "selection": _EVERY_SLICE,
        "adaptation": {"unsupervised_weight": 0, "trainer#labelled_batch": 16, "annotations#accept_drafts": True},
    },
}
_STAGES = ("training", "selection", "adaptation")
#: What a trial shares with its stages, but not with training at the source.
_OF_THE_SITE = ("label_scheme", "sequence_order", "simulate_site")


class AnnotationDesign:
    """Select in the pool, simulate annotation with its labels, adapt, and score on the cases held out.

    Besides the selectors there are ``source_only``, which does not adapt; ``full``, which fine-tunes on every slice of
    the pool; ``pseudo_labels``, which does so on the source model's own masks; and ``target_only``, which trains the
    same network on the pool from fresh weights.

    A method's settings are ``method``, ``budget``, ``source_bundle``, ``backbone``, and any key of a stage, under
    ``training``, ``selection`` or ``adaptation`` or after one of these and a ``#``. With a ``backbone`` (an overlay of
    ``train.yaml``, or ``sfada_net``), the source model is first trained on ``source_dir``.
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
        source_dir: Location | None = None,
    ) -> None:
        if folds < 2:
            raise InputError("folds must be at least 2: some cases are annotated, and others scored")
        self.selecting, self.training = (companion(Path(bundle_root), name) for name in ("rugs_selection", "sfada_net"))
        self.cohort, self.shared, self.defaults, self.source_dir = cohort, shared, defaults, source_dir
        self.sources: dict[str, RunFolder] = {}

    def check(self, settings: Mapping[str, Any]) -> None:
        check_choice("method", settings["method"], [*_BOUNDS, *SELECTORS])
        for key in settings:
            check_choice("a method's setting", key.partition("#")[0], {"method", "backbone", *_STAGES, *self.defaults})
        if backbone := settings.get("backbone"):
            if self.source_dir is None and not self.cohort.is_phantoms:
                raise InputError(f"the backbone {backbone} has to be trained first; give labelled cases as source_dir")
            stage_parser(self.training, _recipe(backbone), self._settings(settings, "training"))
        stage_parser(self.selecting, ["inference"], self._settings(settings, "selection"))
        stage_parser(self.training, ["adapt"], self._settings(settings, "adaptation"))

    def run(self, trial: Trial) -> list[RunFolder]:
        method, stages = trial.settings["method"], self._source_training(trial)
        model = trial.settings.get("source_bundle", self.defaults["source_bundle"])
        model = stages[0].path / "bundle" if stages else model

        def stage(bundle: Path, configs: list[str], name: str, **extra: Any) -> Path:
            own = {"seed": trial.seed, "output_dir": trial.folder / name, "source_bundle": model, **extra}
            own["cohort#only"] = trial.test if name == "test" else trial.pool
            stages.append(run_stage(bundle, configs, {**self.shared, **self._settings(trial.settings, name), **own}))
            return stages[-1].path

        if method == "target_only":
            fresh = {"model#fresh_weights": True, "cohort#phantom_site": self.cohort.phantom_site}
            model = (
                stage(self.training, ["train"], "training", source_bundle=model or self.training, **fresh) / "bundle"
            )
        elif method != "source_only":
            chosen = stage(self.selecting, ["inference"], "selection")
            labels = chosen / "drafts" if method == "pseudo_labels" else self.cohort.location
            model = stage(self.training, ["adapt"], "adaptation", selection=chosen, annotations_dir=labels) / "bundle"
        stage(self.training, ["inference", "evaluate"], "test")
        return stages

    def _source_training(self, trial: Trial) -> list[RunFolder]:
        """The run that trains the trial's backbone, if it has one. Trials with one recipe and seed share it."""
        if not (backbone := trial.settings.get("backbone")):
            return []
        recipe = self._settings(trial.settings, "training") | {"seed": trial.seed}
        name = f"source_{backbone}_{hashlib.sha256(repr(sorted(recipe.items())).encode()).hexdigest()[:8]}"
        shared = {key: value for key, value in self.shared.items() if key not in _OF_THE_SITE}
        own = {"dataset_dir": self.source_dir, "output_dir": trial.folder.with_name(name)}
        if name not in self.sources:
            self.sources[name] = run_stage(self.training, _recipe(backbone), shared | recipe | own)
        return [self.sources[name]]

    def _settings(self, settings: Mapping[str, Any], stage: str) -> dict[str, Any]:
        merged = {**self.defaults, **settings}
        general = {"method": merged["method"], "budget": merged["budget"], "evaluator#pictures": False}
        return {
            **(general if stage == "selection" else {}),
            **self.defaults.get(stage, {}),
            **_BOUNDS.get(merged["method"], {}).get(stage, {}),
            **settings.get(stage, {}),
            **{key.partition("#")[2]: value for key, value in settings.items() if key.startswith(f"{stage}#")},
        }


def _recipe(backbone: str) -> list[str]:
    return ["train"] if backbone == "sfada_net" else ["train", backbone]
