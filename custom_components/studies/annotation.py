"""One trial of adaptation on annotated slices."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom_components.arguments import Count, Location, checked
from custom_components.errors import InputError, check_choice
from custom_components.files import digest
from custom_components.selection import SELECTORS
from custom_components.sites import Cohort, RunFolder
from custom_components.studies.study import Trial
from custom_components.training.methods import COMPARISON_METHODS
from custom_components.workflows.stages import companion, run_stage, stage_parser

_EVERY_SLICE = {"method": "random", "budget": "all"}
#: The methods that are no selector, with what they set in the stages: for a 2-D model, and for a 3-D one.
_BOUNDS: dict[str, dict[str, dict[str, Any]]] = {
    "source_only": {},
    "target_only": {},
    "full": {"selection": _EVERY_SLICE, "adaptation": {"unsupervised_weight": 0, "trainer#labelled_batch": 16}},
    "pseudo_labels": {
        "selection": _EVERY_SLICE,
        "adaptation": {"unsupervised_weight": 0, "trainer#labelled_batch": 16, "annotations#accept_drafts": True},
    },
}
#: The paper gives the semi-supervised methods random slices. The source-free ones get none.
_BOUNDS |= {name: {"selection": {"method": "random"}, "adaptation": {"method": name}} for name in COMPARISON_METHODS}
_VOLUME_BOUNDS: dict[str, dict[str, dict[str, Any]]] = {
    "source_only": {},
    "label_free": {},
    "full": {"selection": _EVERY_SLICE},
}
_STAGES = ("training", "selection", "adaptation")
#: What a trial shares with its stages, but not with training at the source.
_OF_THE_SITE = ("label_scheme", "sequence_order", "simulate_site", "cohort#prepared_dir")


class AnnotationDesign:
    """Select in the pool, simulate annotation with its labels, adapt, and score on the cases held out, or on the pool.

    As in the chain, the model is the 3-D one after ``vista`` has learnt from the pool, unless a method has a 2-D
    ``source_bundle`` or a ``backbone``. Besides the selectors there are ``source_only``, which does not adapt;
    ``label_free``, which stops after ``vista``; and ``full``, which fine-tunes on every slice of the pool. For a 2-D
    model there are also ``pseudo_labels``, which fine-tunes on the source model's own masks, and ``target_only``, which
    trains the same network on the pool from fresh weights; ``dpl`` and ``upl``, which adapt without labels; and
    ``urpc`` and ``abd``, which take Mean Teacher's place on random slices.

    A method's settings are ``method``, ``budget``, ``source_bundle``, ``backbone``, and any key of a stage, under
    ``training``, ``selection`` or ``adaptation`` or after one of these and a ``#``. With a ``backbone`` (an overlay of
    ``train.yaml``, or ``sfada_net``), the source model is first trained on ``source_dir``.

    Args:
        published: follow the SFADA paper: the model is 2-D, and no verdict holds slices out or undoes the adaptation.
        common: settings for every method that does not have them itself.
    """

    @checked
    def __init__(
        self,
        bundle_root: str,
        cohort: Cohort,
        folds: Count,
        shared: Mapping[str, Any],
        defaults: Mapping[str, Any],
        source_dir: Location | None = None,
        volume_bundle: Any = None,
        published: bool = False,
        common: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(common, Mapping | None):
            raise InputError(f"common was read as text, not as a mapping: {common}; put quotes round keys with a #")
        self.common = _flat(common or {})
        self.root, self.cohort, self.defaults = Path(bundle_root), cohort, defaults
        self.shared = {**shared, "cohort#prepared_dir": cohort.prepared_dir}
        self.selecting, self.training = (companion(self.root, name) for name in ("rugs_selection", "sfada_net"))
        self.source_dir, self.volume_bundle, self.published = source_dir, volume_bundle, published
        self.shared_runs: dict[str, RunFolder] = {}
        scored = "Every case is scored by a model that has not seen it."
        if folds == 1:
            scored = "The scores are of the cases that the model was adapted on, without pasting in their annotations."
        self.note = f"Annotation is simulated from the labels. {scored}"

    def check(self, settings: Mapping[str, Any]) -> None:
        settings = self.common | _flat(settings)
        by_slices = self._is_by_slices(settings)
        if not by_slices and settings["method"] in [name for name in _BOUNDS if name not in _VOLUME_BOUNDS]:
            raise InputError(f"the method {settings['method']} is for a 2-D model; give one as slice_bundle")
        check_choice("method", settings["method"], [*(_BOUNDS if by_slices else _VOLUME_BOUNDS), *SELECTORS])
        for key in settings:
            check_choice(
                "a method's setting", key.partition("#")[0], sorted({"method", "backbone", *_STAGES, *self.defaults})
            )
        if backbone := settings.get("backbone"):
            if self.source_dir is None and not self.cohort.is_phantoms:
                raise InputError(f"the backbone {backbone} has to be trained first; give labelled cases as source_dir")
            stage_parser(self.training, _recipe(backbone), self._settings(settings, "training"))
        stage_parser(self.selecting, ["inference"], self._settings(settings, "selection"))
        stage_parser(self._learner(settings), ["adapt"], self._settings(settings, "adaptation"))

    def run(self, trial: Trial) -> list[RunFolder]:
        trial = trial._replace(settings=self.common | _flat(trial.settings))
        method, learner = trial.settings["method"], self._learner(trial.settings)
        if self._is_by_slices(trial.settings):
            model = trial.settings.get("source_bundle", self.defaults["source_bundle"])
            stages = self._source_training(trial)
        else:
            model = self.volume_bundle
            stages = [] if method == "source_only" else [self._label_free(trial)]
        model = stages[0].path / "bundle" if stages else model

        def stage(bundle: Path, configs: list[str], name: str, **extra: Any) -> Path:
            own = {"seed": trial.seed, "output_dir": trial.folder / name, "source_bundle": model, **extra}
            own["cohort#only"] = trial.test if name == "test" else trial.pool
            stages.append(run_stage(bundle, configs, {**self.shared, **self._settings(trial.settings, name), **own}))
            return stages[-1].path

        if method == "target_only":
            fresh = {"model#fresh_weights": True, "cohort#phantom_site": self.cohort.phantom_site}
            model = stage(learner, ["train"], "training", source_bundle=model or learner, **fresh) / "bundle"
        elif method in COMPARISON_METHODS and not COMPARISON_METHODS[method].needs_annotations:
            model = stage(learner, ["adapt"], "adaptation") / "bundle"
        elif method not in ("source_only", "label_free"):
            chosen = stage(self.selecting, ["inference"], "selection")
            labels = chosen / "drafts" if method == "pseudo_labels" else self.cohort.labels_dir
            model = stage(learner, ["adapt"], "adaptation", selection=chosen, annotations_dir=labels) / "bundle"
        stage(learner, ["inference", "evaluate"], "test", **{"cohort#phantom_site": self.cohort.phantom_site})
        return stages

    def _is_by_slices(self, settings: Mapping[str, Any]) -> bool:
        merged = {**self.defaults, **settings}
        return bool(self.published or merged["source_bundle"] or merged.get("backbone"))

    def _learner(self, settings: Mapping[str, Any]) -> Path:
        return self.training if self._is_by_slices(settings) else companion(self.root, "source_unet")

    def _label_free(self, trial: Trial) -> RunFolder:
        """The run of ``vista`` on the pool, which the trials of one seed and fold share."""
        name = f"vista_{digest([trial.seed, trial.pool])}"
        own = {"seed": trial.seed, "cohort#only": trial.pool, "output_dir": trial.folder.with_name(name)}
        if name not in self.shared_runs:
            settings = {**self.shared, **own, "source_bundle": self.volume_bundle}
            settings["cohort#phantoms"] = len(self.cohort.cases)
            self.shared_runs[name] = run_stage(companion(self.root, "vista_tta"), ["inference"], settings)
        return self.shared_runs[name]

    def _source_training(self, trial: Trial) -> list[RunFolder]:
        """The run that trains the trial's backbone, if it has one. Trials with one recipe and seed share it."""
        if not (backbone := trial.settings.get("backbone")):
            return []
        recipe = self._settings(trial.settings, "training") | {"seed": trial.seed}
        name = f"source_{backbone}_{digest(recipe)}"
        shared = {key: value for key, value in self.shared.items() if key not in _OF_THE_SITE}
        own = {"dataset_dir": self.source_dir, "output_dir": trial.folder.with_name(name)}
        if name not in self.shared_runs:
            self.shared_runs[name] = run_stage(self.training, _recipe(backbone), shared | recipe | own)
        return [self.shared_runs[name]]

    def _settings(self, settings: Mapping[str, Any], stage: str) -> dict[str, Any]:
        merged = {**self.defaults, **settings}
        general = {"method": merged["method"], "budget": merged["budget"], "evaluator#pictures": False}
        return {
            **(general if stage == "selection" else {}),
            **self.defaults.get(stage, {}),
            **({"verdict": False} if stage == "adaptation" and self.published else {}),
            **(_BOUNDS if self._is_by_slices(settings) else _VOLUME_BOUNDS).get(merged["method"], {}).get(stage, {}),
            **{key.partition("#")[2]: value for key, value in settings.items() if key.startswith(f"{stage}#")},
        }


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With each mapping under a stage's name spelt out as keys that start with that name and a ``#``."""
    flat: dict[str, Any] = {}
    for stage in _STAGES:
        if not isinstance(own := settings.get(stage, {}), Mapping):
            raise InputError(f"the settings of {stage} are {own!r}; give a mapping, such as {{}}")
        flat |= {f"{stage}#{key}": value for key, value in own.items()}
    return flat | {key: value for key, value in settings.items() if key not in _STAGES}


def _recipe(backbone: str) -> list[str]:
    return ["train"] if backbone == "sfada_net" else ["train", backbone]
