"""The whole way from a site's scans to its adapted model."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom_components.arguments import Location, checked
from custom_components.bundling.cohort import Cohort
from custom_components.bundling.rounds import load_annotations
from custom_components.bundling.run_folder import RunFolder
from custom_components.bundling.stages import companion, run_stage, stage_parser
from custom_components.errors import InputError
from custom_components.files import write_bytes

logger = logging.getLogger(__name__)


class SiteAdaptation:
    """Runs the stages ``vista`` and ``selection``; once there are annotations, also ``adaptation`` and ``final``.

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
        self.output, self.root, self.cohort, self.shared = output, Path(bundle_root), cohort, shared
        self.annotations_dir = annotations_dir or (
            cohort.location if cohort.is_phantoms else output.path / "annotations"
        )
        self.stages = {
            "vista": ("vista_tta", "inference", vista),
            "selection": ("rugs_selection", "inference", selection),
            "adaptation": ("sfada_net", "adapt", adaptation),
            "final": ("sfada_net", "inference", final),
        }
        for name in self.stages:  # a mistyped key of a late stage must not wait for the early ones
            stage_parser(*self._arguments(name))
        if output.overwrite and any((own := output.path / "annotations").glob("*")):
            raise InputError(f"{own} belongs to the selection that overwrite would replace; move it away first")

    def run(self) -> None:
        path, selection = self.output.path, self.output.path / "selection" / "selection.csv"
        self._run("vista")
        handed_out = (path / "annotations").exists() and selection.exists()
        if self.output.overwrite or not handed_out:  # Whatever else has changed, someone may be working on it.
            self._run("selection")
        (path / "annotations").mkdir(exist_ok=True)
        if not Path(self.annotations_dir).exists():
            Path(self.annotations_dir).mkdir(parents=True)
        annotations = load_annotations(self.cohort, selection, self.annotations_dir, self.shared["label_scheme"])
        self.output.problems |= annotations.problems
        if not annotations.count:
            self._ask_for(annotations.missing)
            return
        self._run("adaptation", selection=selection, annotations_dir=self.annotations_dir)
        preface = (
            f"Before is the 3-D model with test-time adaptation; after is the 2-D model adapted to this site. "
            f"{annotations.summary()} Any scores include those slices."
        )
        comparison = {"results#before": path / "vista" / "masks", "results#preface": preface}
        comparison["results#title"] = "Before and after adaptation to the site"
        self._run("final", source_bundle=path / "adaptation" / "bundle", **comparison)
        write_bytes(path / "report.html", (path / "final" / "report.html").read_bytes())
        logger.info("%s Final masks: %s", annotations.summary(), path / "final" / "masks")

    def _arguments(self, name: str, **settings: Any) -> tuple[Path, list[str], dict[str, Any]]:
        bundle, config, own = self.stages[name]
        return (
            companion(self.root, bundle),
            [config],
            {**self.shared, **own, **settings, "output_dir": self.output.path / name},
        )

    def _run(self, name: str, **settings: Any) -> None:
        logger.info("Stage %d of %d: %s", list(self.stages).index(name) + 1, len(self.stages), name)
        self.output.problems |= run_stage(*self._arguments(name, **settings)).problems

    def _ask_for(self, missing: list[dict[str, Any]]) -> None:
        path = self.output.path
        self.output.write_report("waiting", "Waiting for annotations", missing=missing, folder=self.annotations_dir)
        logger.info(
            "First masks: %s\nNext, annotate the %d slices in %s:\n  correct the files in %s,\n  save them in %s,\n"
            "and run this command again.",
            path / "vista" / "masks",
            len(missing),
            path / "selection" / "selection.csv",
            path / "selection" / "drafts",
            self.annotations_dir,
        )
