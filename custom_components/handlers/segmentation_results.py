"""What a segmentation run leaves: masks, tables and the report."""

import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from ignite.engine import Engine, Events
from monai.engines import IterationEvents

from custom_components import distributed
from custom_components.arguments import Location, checked
from custom_components.bundling import Cohort, RunFolder
from custom_components.cases import Scan, read_label, write_nifti
from custom_components.errors import CaseRefusedError, InputError
from custom_components.files import read_json, write_bytes, write_json
from custom_components.metrics import Scores, reliability, score_regions
from custom_components.regions import REGIONS, activate
from custom_components.reports import case_figure, summarise
from custom_components.tables import write_table
from custom_components.transforms import segment

CASE_COLUMNS = ("case", "status", "message", "et_ml", "tc_ml", "wt_ml", "reliability", "seconds")


class SegmentationResults:
    """Writes each case's mask as it is finished, and ``cases.csv`` and ``report.html`` at the end.

    A label is read only after its case's mask is written, and only to score it.

    Args:
        title: of the report.
        evaluate: also write ``metrics.csv``, and count a case that cannot be scored as a failure.
        before: a folder of earlier masks, in ``output_scheme``, to show beside the new ones.
        preface: a paragraph for the top of the report.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        cohort: Cohort,
        title: str,
        evaluate: bool = False,
        before: Location | None = None,
        output_scheme: str = "brats2023",
        preface: str = "",
    ) -> None:
        if evaluate and not any(case.label or case.problem for case in cohort.cases):
            raise InputError(f"evaluation needs labels, named like <case>-seg.nii.gz, and {cohort.location} has none")
        self.output, self.cohort, self.title, self.evaluate = output, cohort, title, evaluate
        self.before, self.output_scheme, self.preface = before, output_scheme, preface

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_clock)
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._add_case)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def state_dict(self) -> dict[str, Any]:
        """Each case's row is in a file of its own, so that a checkpoint does not grow with the cohort."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, row in enumerate(state.get("rows", ())):  # release 0.1 kept them here
            write_json(self.output.progress / f"{index}.json", row)

    def _start_clock(self) -> None:
        self._started = time.monotonic()

    def _add_case(self, engine: Any) -> None:
        data = engine.state.output
        row: dict[str, Any] = (
            {"status": "refused", "message": data["refusal"]} if "refusal" in data else self._write_case(data)
        )
        row |= {"case": data["case"].name, "seconds": round(time.monotonic() - self._started, 2)}
        write_json(self.output.progress / f"{data['index']}.json", row)
        self._start_clock()

    def _write_case(self, data: dict[str, Any]) -> dict[str, Any]:
        case, scan, placement, prediction = (data[key] for key in ("case", "scan", "placement", "prediction"))
        write_nifti(self.output.path / "masks" / f"{case.name}.nii.gz", data["pred"], scan.geometry.header)
        masks = {"after": data["levels"]}
        if prediction.source_logits is not None:
            masks = {"before": segment(prediction.source_logits[0], scan, placement).numpy()} | masks
        elif self.before and (earlier := Path(self.before, f"{case.name}.nii.gz")).exists():
            as_label = replace(case, label=earlier, label_scheme=self.output_scheme)
            masks = {"before": read_label(as_label, scan.geometry)[scan.box]} | masks
        row: dict[str, Any] = {"status": "ok", "reliability": reliability(activate(prediction.logits))}
        row |= {"volumes": {stage: _volumes(levels, scan) for stage, levels in masks.items()}}
        row |= {f"{region.lower()}_ml": round(ml, 2) for region, ml in row["volumes"]["after"].items()}

        notes = [*scan.notes, prediction.note]
        if case.label or self.evaluate:
            try:
                truth = read_label(case, scan.geometry)
            except CaseRefusedError as error:
                row["unscored"] = f"not scored: {error}"
                notes.append(row["unscored"])
            else:
                row["scores"] = {stage: _scores(levels, truth, scan) for stage, levels in masks.items()}
                row["mean_dice"] = {
                    stage: fmean(scores["dice"] for scores in regions.values())
                    for stage, regions in row["scores"].items()
                }
                masks["truth"] = truth[scan.box]
                row["volumes"]["truth"] = _volumes(truth, scan)

        variance = prediction.disagreement
        disagreement = None if variance is None else placement.back(variance[0].amax(dim=0)).cpu().numpy()
        picture, row["panels"] = case_figure(scan.image.numpy(), scan.geometry.spacing, masks, disagreement)
        write_bytes(self.output.progress / f"{data['index']}.webp", picture)
        return row | {"message": "; ".join(filter(None, notes))}

    def _finish(self) -> None:
        distributed.barrier()
        if distributed.rank():
            return
        output = self.output
        rows = [read_json(output.progress / f"{index}.json") for index in range(len(self.cohort.cases))]
        write_table(output.path / "cases.csv", CASE_COLUMNS, rows)
        output.problems |= {row["case"]: row["message"] for row in rows if row["status"] == "refused"}
        if self.evaluate:
            output.problems |= {row["case"]: row["unscored"] for row in rows if "unscored" in row}
            metrics = [
                {"case": row["case"], "region": region, **scores}
                for row in rows
                for region, scores in row.get("scores", {}).get("after", {}).items()
            ]
            write_table(output.path / "metrics.csv", ("case", "region", *Scores._fields), metrics)
        self.cohort.keep_phantoms(output.path)
        segmented = [
            row | {"picture": output.progress / f"{index}.webp"}
            for index, row in enumerate(rows)
            if row["status"] == "ok"
        ]
        output.write_report(
            "segmentation", self.title, preface=self.preface, cases=segmented, summary=summarise(segmented)
        )


def _volumes(levels: np.ndarray, scan: Scan) -> dict[str, float]:
    return {name: int(np.count_nonzero(levels >= level)) * scan.geometry.voxel_ml for name, level in REGIONS.items()}


def _scores(levels: np.ndarray, truth: np.ndarray, scan: Scan) -> dict[str, dict[str, float]]:
    scores = score_regions(scan.uncrop(levels), truth, scan.geometry.spacing)
    return {region: values._asdict() for region, values in scores.items()}
