"""The whole way from a site's scans to its adapted model, round after round."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from custom_components.annotation import Annotations, draft_path, has_selection
from custom_components.arguments import Location, checked
from custom_components.errors import InputError, counted
from custom_components.files import digest, read_json, write_bytes, write_json
from custom_components.reports.links import for_parent
from custom_components.sites import Cohort, RunFolder, Site
from custom_components.sites.owned import STORE
from custom_components.sites.reviews import Reviews
from custom_components.sites.streams import stream_path
from custom_components.workflows.adapt import ANNOTATION_COLUMNS
from custom_components.workflows.rounds import load_annotations
from custom_components.workflows.stages import companion, run_stage, stage_parser

logger = logging.getLogger(__name__)


class SiteAdaptation:
    """Runs the stages ``vista`` and ``selection``; once there are annotations, also ``adaptation`` and ``final``.

    The model that selects and learns is the 3-D one, as ``vista`` leaves it. If ``adaptation`` has a ``source_bundle``,
    it is that 2-D one instead.

    Each stage does only what is new. New annotations repeat the adaptation, and so all final masks. Nothing, not even
    ``overwrite``, takes back a slice that was handed out or an annotation that came back.

    Args:
        bundle_root: this bundle's folder.
        annotations_dir: by default ``annotations`` in the output folder, or on phantoms their own labels.
        shared: the settings of every stage.
        vista, selection, adaptation, final: each stage's own.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        bundle_root: Location,
        cohort: Cohort,
        annotations_dir: Location | None,
        shared: Mapping[str, Any],
        vista: Mapping[str, Any],
        selection: Mapping[str, Any],
        adaptation: Mapping[str, Any],
        final: Mapping[str, Any],
    ) -> None:
        self.output, self.path, self.root, self.cohort = output, output.path, Path(bundle_root), cohort
        output.record["bundle_root"] = str(self.root.absolute())
        self.shared = {**shared, "cohort#names_from": self.path / "vista", "cohort#phantoms": len(cohort.cases)}
        self.shared["cohort#prepared_dir"] = cohort.prepared_dir
        self.slice_bundle = adaptation.get("source_bundle")
        cohort.cases = Site(self.path / "vista").with_known_names(cohort.cases)
        self.annotations_dir = Path(
            annotations_dir or (cohort.location if cohort.is_phantoms else output.path / "annotations")
        )
        learner = "sfada_net" if self.slice_bundle else "source_unet"
        if not self.slice_bundle and adaptation.get("unsupervised_weight") is not None:
            raise InputError("unsupervised_weight is a setting of Mean Teacher, which needs slice_bundle")
        self.stages = {
            "vista": ("vista_tta", "inference", vista),
            "selection": ("rugs_selection", "inference", selection),
            "adaptation": (learner, "adapt", adaptation),
            "final": (learner, "inference", final),
        }
        for name in self.stages:  # a mistyped key of a late stage must not wait for the early ones
            stage_parser(*self._arguments(name))
        self._record = self.path / STORE / "chain.json"

    def run(self) -> None:
        self.done = read_json(self._record) if self._record.exists() else {}
        self._run("vista", overwrite=self.output.overwrite, redo=self.output.redo)
        if has_selection(self.path / "selection"):
            self._adapt()  # first, so that the next round is chosen by a model that has learnt from the last
        self._run("selection", source_bundle=self._best_model())
        annotations = self._adapt()
        self.output.problems |= annotations.problems
        self.output.write_table("annotations.csv", ANNOTATION_COLUMNS, annotations.rows)
        if annotations.count:
            self._finish(annotations)
        else:
            self.output.write_report(
                "waiting",
                "Waiting for annotations",
                missing=annotations.missing,
                folder=self.annotations_dir,
                output=self.path,
            )
            logger.info("First masks: %s", self.path / "vista" / "masks")
        if annotations.missing:
            self._ask_for(annotations.missing)
            self._warn_of_edited_drafts(annotations.missing)

    def _unannotated_model(self) -> Location:
        return self.slice_bundle or self.path / "vista" / "bundle"

    def _best_model(self) -> Location:
        is_better = self.done.get("adaptation") and self.done["verdict"]["use_after"]
        return self.path / "adaptation" / "bundle" if is_better else self._unannotated_model()

    def _adapt(self) -> Annotations:
        """Learn from the annotations, unless that has been done with these annotations and settings."""
        if not self.annotations_dir.exists():
            self.annotations_dir.mkdir(parents=True)
        inputs: dict[str, Any] = {"selection": self.path / "selection", "annotations_dir": self.annotations_dir}
        annotations = load_annotations(self.cohort, **inputs, label_scheme=self.shared["label_scheme"], site=self.path)
        digests = {name: annotations.digest(name) for name in annotations.levels}
        settings = digest([self.stages["adaptation"], self.shared["seed"]])
        learnt = self.done.get("adaptation") or {}
        # The removal of an annotated case's scans is no reason to train again.
        still_here = {case.name: learnt[case.name] for case in self.cohort.cases if case.name in learnt}
        is_done = (still_here, self.done.get("settings")) == (digests, settings)
        start = stream_path(Site(self.path / "vista"), read_json(self.path / "vista" / "run.json")).stem
        if self.output.redo and not self.slice_bundle and self.done.get("start") != start:
            is_done = False
        if annotations.count and not (is_done and (self.path / "adaptation" / "bundle").is_dir()):
            self._remember(adaptation=None, final=None)
            inputs |= {"annotations#site": self.path, "overwrite": self.output.overwrite}
            self._run("adaptation", source_bundle=self._unannotated_model(), **inputs)
            verdict = read_json(self.path / "adaptation" / "run.json")["verdict"]
            self._remember(adaptation=digests, settings=settings, start=start, verdict=verdict)
        return annotations

    def _finish(self, annotations: Annotations) -> None:
        preface = (
            f"{annotations.summary()} {self.done['verdict']['sentence']} Before is the 3-D model's mask without "
            "annotations. The final masks keep the annotated slices, so any scores include those."
        )
        results = {"before": self.path / "vista" / "masks", "preface": preface, "annotations": annotations}
        if not self.slice_bundle and not self.done["verdict"]["use_after"]:
            results["same_as"] = self.path / "vista"
        results["title"] = "Before and after adaptation to the site"
        self._run(
            "final",
            source_bundle=self._best_model(),
            overwrite=self.output.overwrite,
            redo=self.output.redo or not self.done.get("final"),
            **{f"evaluator#{key}": value for key, value in results.items()},
        )
        self._remember(final=True)
        for name in ("report.html", "cases.csv"):
            with Reviews(self.path).lock, self.output.site.writing(name) as copy:
                content = (self.path / "final" / name).read_bytes()
                write_bytes(copy, for_parent(content, "final") if name == "report.html" else content)
        logger.info(
            "%s %s\nFinal masks: %s",
            annotations.summary(),
            self.done["verdict"]["sentence"],
            self.path / "final" / "masks",
        )

    def _remember(self, **stages: Any) -> None:
        self.done |= stages
        write_json(self._record, self.done)

    def _arguments(self, name: str, **settings: Any) -> tuple[Path, list[str], dict[str, Any]]:
        bundle, config, own = self.stages[name]
        if bundle == "sfada_net":
            settings["nnunet_mirroring"] = None
        settings = {**self.shared, **own, **settings, "output_dir": self.path / name}
        return companion(self.root, bundle), [config], settings

    def _run(self, name: str, **settings: Any) -> None:
        logger.info("Stage: %s", name)
        self.output.problems |= run_stage(*self._arguments(name, **settings), may_grow=True).problems

    def _ask_for(self, missing: Sequence[Mapping[str, Any]]) -> None:
        folder = self.path / "selection"
        drafts = sorted({str(draft_path(folder, row["case"], row["round"]).parent) for row in missing})
        logger.info(
            "Next, annotate the %s left in %s. In the browser:\n  python -m custom_components review --output_dir %s\n"
            "Or in your own viewer:\n  correct the files in %s,\n  save them in %s,\nand run this command again.",
            counted(len(missing), "slice"),
            folder / "selection.csv",
            shlex.quote(str(self.path)),
            " and ".join(drafts),
            self.annotations_dir,
        )

    def _warn_of_edited_drafts(self, missing: Sequence[Mapping[str, Any]]) -> None:
        """A viewer's *Save* writes over the draft, where no annotation is looked for."""
        selection = Site(self.path / "selection")
        if (selection.path / "drafts").resolve().is_relative_to(self.annotations_dir.resolve()):
            return
        for path in sorted({draft_path(selection.path, row["case"], row["round"]) for row in missing}):
            if selection.is_edited(path.relative_to(selection.path).as_posix()):
                logger.warning("%s was changed in place. It counts once you copy it to %s.", path, self.annotations_dir)
