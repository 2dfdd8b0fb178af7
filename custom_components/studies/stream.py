"""One trial of test-time adaptation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from custom_components.errors import check_choice
from custom_components.sites import RunFolder
from custom_components.studies.study import Trial
from custom_components.tta import METHODS
from custom_components.workflows.stages import run_stage, stage_parser


class StreamDesign:
    """``vista_tta`` takes the cases as one stream, in the seed's order. A method's settings are that bundle's keys."""

    note = "Each trial is one unlabelled stream, in an order that its seed draws."

    def __init__(self, bundle_root: str, shared: Mapping[str, Any]) -> None:
        self.bundle, self.shared = Path(bundle_root), shared

    def check(self, settings: Mapping[str, Any]) -> None:
        check_choice("method", settings["method"], METHODS)
        stage_parser(self.bundle, ["inference"], {**self.shared, **settings}).get_parsed_content("inferer")

    def run(self, trial: Trial) -> list[RunFolder]:
        own = {"seed": trial.seed, "cohort#only": trial.test, "output_dir": trial.folder}
        own["cohort#phantoms"] = len({*trial.pool, *trial.test})
        own["cohort#prepared_dir"] = trial.prepared_dir
        return [run_stage(self.bundle, ["inference", "evaluate"], {**self.shared, **trial.settings, **own})]
