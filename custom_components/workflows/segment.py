"""Segmenting a site: masks, a record for each case, the tables and the report."""

import itertools
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from monai.inferers import Inferer

from custom_components import distributed
from custom_components.annotation import Annotations
from custom_components.arguments import Location, checked
from custom_components.cases import Case, Geometry, Scan, write_nifti
from custom_components.cases.loading import load_cases
from custom_components.cases.nifti import read_voxels
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError, InputError, counted
from custom_components.files import file_hash, write_bytes
from custom_components.metrics import Scores, find_collapse, uncertainty_map
from custom_components.models import Model
from custom_components.regions import activate, to_levels
from custom_components.reports import summarise
from custom_components.reports.case_table import COLUMNS, case_rows
from custom_components.reports.links import links
from custom_components.reports.pictures import FULL_DISAGREEMENT
from custom_components.sites import Cohort, RunFolder
from custom_components.sites.reviews import REVIEW_COLUMNS, Reviews
from custom_components.sites.site import Record, Site
from custom_components.sites.sources import images_entry, images_of
from custom_components.sites.streams import model_name, stream_path
from custom_components.transforms.dictionary import as_mask, levels_of_mask, mask_values, segment
from custom_components.tta import Adapter
from custom_components.workflows.adapted_bundle import AdaptedBundle
from custom_components.workflows.case_results import CaseResults
from custom_components.workflows.dicom_results import write_dicom_results
from custom_components.workflows.evaluator import CaseEvaluator
from custom_components.workflows.mask_facts import describes, mask_facts, read_mask
from custom_components.workflows.progress import Progress
from custom_components.workflows.resume import Resume

logger = logging.getLogger(__name__)


def segmentation(
    output: RunFolder,
    dataset: Dataset,
    inferer: Inferer,
    postprocessing: Callable[[Any], Any],
    val_handlers: Sequence[Any] = (),
    template: Location | None = None,
    method: str = "none",
    **results: Any,
) -> CaseEvaluator:
    """The engine that segments the new and changed cases of ``output``'s cohort with its model.

    Args:
        val_handlers: further handlers, which run after a case's mask is written.
        template: the bundle to write the adapted model as, in ``bundle/``. Without it, none is written.
        method: the name of the ``inferer``'s method, which that bundle records.
        results: the keywords of ``SegmentationResults``.
    """
    model: Model = output.inputs["model"]
    handlers: list[Any] = [SegmentationResults(output, output.cohort, **results)]
    if template is not None:
        assert isinstance(inferer, Adapter)
        handlers.append(AdaptedBundle(output, template, model, inferer, method))
    handlers += [Resume(output), *val_handlers, Progress("segmenting", "case")]
    return CaseEvaluator(model.device, dataset, model.network, inferer, postprocessing, handlers)


class SegmentationResults(CaseResults):
    """Writes each case's mask and record as it is finished, and ``cases.csv`` and ``report.html`` at the end.

    A label is read only after its case's mask is written, and only to score it. A record describes the file in
    ``masks``: if that or the label changes, it is described again without running the network.

    Args:
        title: of the report.
        evaluate: also write ``metrics.csv``, and count a case that cannot be scored as a failure.
        before: a folder of earlier masks to show beside the new ones.
        output_scheme: of those earlier masks; by default that of the new ones.
        preface: a paragraph for the top of the report.
        annotations: slices that the masks must keep exactly.
        same_as: a site whose results are taken over, with ``annotations`` put in, in place of running the network.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        cohort: Cohort,
        title: str = "Segmentation",
        evaluate: bool = False,
        before: Location | None = None,
        output_scheme: str | None = None,
        preface: str = "",
        annotations: Annotations | None = None,
        same_as: Location | None = None,
    ) -> None:
        if evaluate and not any(case.label or case.problem for case in cohort.cases):
            raise InputError(f"evaluation needs labels, named like <case>-seg.nii.gz, and {cohort.place} has none")
        super().__init__(output, cohort)
        self.title, self.evaluate, self.preface, self.annotations = title, evaluate, preface, annotations
        self.before, self.output_scheme = before, output_scheme
        self.same_as = None if same_as is None else Site(same_as)
        self.stream = stream_path(self.site, output.record, distributed.rank()).stem

    def _start(self, engine: CaseEvaluator) -> None:
        if self.same_as:
            for case in engine.cases:
                if not self._is_done(case, engine) and (record := self.same_as.current(case)):
                    self._take_over(case, record, self.same_as.path)
        super()._start(engine)
        self._started = time.monotonic()

    def _is_done(self, case: Case, engine: CaseEvaluator) -> bool:
        record = self.output.finished(case)
        if record is None or not (self.site.path / _mask(case)).exists():
            return False
        if record.get("annotations", "") != self._annotated(case):
            return False
        # A run that was killed between the record and the stream's checkpoint has to learn from this case again.
        return record.get("stream") != self.stream or record["step"] <= engine.steps

    def _annotated(self, case: Case) -> str:
        return self.annotations.digest(case.name) if self.annotations else ""

    def _take_over(self, case: Case, record: Record, folder: Path) -> None:
        """The record describes no file yet, so its figures and picture are made at the end."""
        geometry, scheme, source = read_geometry(case), record["output_scheme"], folder / _mask(case)
        try:
            levels = read_mask(source, scheme, case, geometry)
        except CaseRefusedError:  # Someone has replaced it with something else, so the network has to run.
            return
        if self.annotations:
            levels = self.annotations.paint(case.name, levels, geometry)
        mask = self._write_mask(case, geometry, geometry.to_file(encode(levels, scheme)), record["model"])
        write_bytes(self.site.case_file(case.name, ".before.nii.gz"), source.read_bytes())
        if (folder / (name := f"uncertainty/{case.name}.nii.gz")).exists():
            with self.site.writing(name) as path:
                write_bytes(path, (folder / name).read_bytes())
        own = {"mask": mask, "annotations": self._annotated(case), "stream": None, "describes": None, "panels": None}
        self.site.save(record | self.output.new_record(case) | own)

    def _add_case(self, engine: Any) -> None:
        (data,) = engine.state.output
        case, scan, placement, prediction = (data[key] for key in ("case", "scan", "placement", "prediction"))
        levels, scheme = levels_of_mask(data), data["output_scheme"]
        predicted = levels
        if self.annotations:
            levels = self.annotations.paint(case.name, levels, scan.geometry)
            data["pred"] = as_mask(encode(levels, scheme), data)
        model = model_name(self.output.record) + (f"@{engine.cases_learnt}" if engine.cases_learnt else "")
        mask = self._write_mask(case, scan.geometry, mask_values(data).astype(np.uint8, copy=False), model)

        masks, before = {"after": levels}, self.site.case_file(case.name, ".before.nii.gz")
        before.unlink(missing_ok=True)
        if self.before and (earlier := Path(self.before, f"{case.name}.nii.gz")).exists():
            write_bytes(before, earlier.read_bytes())
            masks = self._read_before(case, scan, self.output_scheme or scheme) | masks
        elif prediction.source_logits is not None:
            unadapted = segment(prediction.source_logits[0], scan, placement, data.get("remove_specks"))
            masks = {"before": scan.uncrop(unadapted.numpy())} | masks
            write_nifti(before, scan.geometry.to_file(encode(masks["before"], scheme)), scan.geometry.header)

        probabilities = activate(prediction.logits)
        maps = {"Uncertainty": placement.back(uncertainty_map(probabilities)[0, 0]).cpu() * scan.brain}
        with self.site.writing(f"uncertainty/{case.name}.nii.gz") as path:
            percent = scan.uncrop(maps["Uncertainty"].mul(100).round_().byte().numpy())
            write_nifti(path, scan.geometry.to_file(percent), scan.geometry.header)
        if (variance := prediction.disagreement) is not None:
            maps["Disagreement"] = placement.back(variance[0].amax(dim=0)).cpu() / FULL_DISAGREEMENT
        estimate = prediction.reliability(data["voxel_ml"], self.output.inputs["model"].sure)
        collapse = ""
        if prediction.source_logits is not None:
            source_levels = to_levels(activate(prediction.source_logits))
            collapse = find_collapse(to_levels(probabilities), source_levels, data["voxel_ml"])
        elif "before" in masks:
            new, old = (torch.from_numpy(one[scan.box].copy()) for one in (predicted, masks["before"]))
            collapse = find_collapse(new, old, scan.geometry.voxel_ml)
        if collapse:
            logger.warning("%s: %s.", case.name, collapse)
        record: Record = self.output.new_record(case) | {
            "stream": self.stream,
            "step": engine.steps,
            "status": "flagged" if scan.flags else "ok",
            "notes": [*scan.flags, *scan.notes, prediction.note, collapse],
            "model": model,
            "mask": mask,
            "annotations": self._annotated(case),
            "output_scheme": scheme,
            "reliability": estimate.overall,
            "region_reliability": estimate.regions,
            "review": estimate.needs_review or bool(scan.flags or collapse),
        }
        if scan.sources != case.images:
            record["prepared"] = images_entry(scan.sources, self.site.path)
        record = self._described(record, case, scan, masks, maps, record["mask"])
        self.site.save(record | {"seconds": round(time.monotonic() - self._started, 2)})
        self._started = time.monotonic()

    def _write_mask(self, case: Case, geometry: Geometry, values: np.ndarray, model: str) -> str:
        """Returns its hash. An edited mask stays, and the new one goes to ``new``. One of other scans is set aside."""
        name, earlier = _mask(case), self.site.record(case.name)
        if earlier and not self.site.current(case) and (self.site.path / name).exists():
            self.site.set_aside(name)
        if self.site.is_edited(name):
            logger.warning("%s was edited, so it stays; the model's mask is new/%s.", name, name)
            name = f"new/{name}"
        with self.site.writing(name) as path:
            write_nifti(path, values, geometry.header)
            write_bytes(self.site.history / model / path.name, path.read_bytes())
            return file_hash(path)

    def _read_before(self, case: Case, scan: Scan, scheme: str) -> dict[str, np.ndarray]:
        try:
            return {"before": read_mask(self.site.case_file(case.name, ".before.nii.gz"), scheme, case, scan.geometry)}
        except CaseRefusedError:  # There is none, or someone has replaced it with something else.
            return {}

    def _described(
        self,
        record: Record,
        case: Case,
        scan: Scan,
        masks: dict[str, np.ndarray],
        maps: dict[str, torch.Tensor],
        mask_hash: str | None,
    ) -> Record:
        facts, picture = mask_facts(case, scan, masks, maps)
        write_bytes(self.site.case_file(case.name, ".webp"), picture)
        described = {"describes": [mask_hash, self.site.label_key(case)], "patient": case.patient, "visit": case.visit}
        return record | facts | described

    def _describe_again(self, engine: CaseEvaluator) -> None:
        """Bring up to date the records whose mask or label has changed, and those that lack some of today's figures."""
        stale = {}
        for case in self.cohort.cases:
            record, now = self.site.current(case), self.site.content_hash(self.site.path / _mask(case))
            if record and now and not describes(record, [now, self.site.label_key(case)]):
                stale[case.name] = (case, record, now)
        for data in load_cases([case for case, _, _ in stale.values()], engine.dataset.transform):
            if "refusal" in data:
                continue
            (case, record, now), scan = stale[data["case"].name], data["scan"]
            scheme = record["output_scheme"]
            record["edited"] = None if now == record["mask"] else "its mask was edited; the figures are of that file"
            try:
                after = read_mask(self.site.path / _mask(case), scheme, case, scan.geometry)
            except CaseRefusedError as error:
                self.site.save(
                    record | {"edited": f"the figures are of the model's mask, not of the edited one: {error}"}
                )
            else:
                masks = self._read_before(case, scan, scheme) | {"after": after}
                self.site.save(self._described(record, case, scan, masks, self._read_maps(case, scan), now))

    def _read_maps(self, case: Case, scan: Scan) -> dict[str, torch.Tensor]:
        if not self.site.is_ours(name := f"uncertainty/{case.name}.nii.gz"):
            return {}
        percent = scan.geometry.to_standard(read_voxels(self.site.path / name)[1][..., 0])
        return {"Uncertainty": torch.from_numpy(percent[scan.box] / 100)}

    def _finish(self, engine: CaseEvaluator) -> None:
        self._describe_again(engine)
        output = self.output
        rows = case_rows(self.site.records(), self.cohort.cases, output.problems)
        reviews = Reviews(output.path)
        with reviews.lock:
            rows = [row | reviews.cells(row, self.site) for row in rows]
            output.write_table("cases.csv", (*COLUMNS, *REVIEW_COLUMNS), rows)
        output.problems |= write_dicom_results(self.site, self.cohort.cases)
        segmented: list[Record] = [row for row in rows if row["status"] != "refused"]
        if self.evaluate or (output.path / "metrics.csv").exists():
            metrics = [
                {"case": row["case"], "region": region, **scores}
                for row in segmented
                if row["scores"]
                for region, scores in row["scores"]["after"].items()
            ]
            output.write_table("metrics.csv", ("case", "region", *Scores._fields), metrics)
        if self.evaluate:
            present = {case.name for case in self.cohort.cases}
            output.problems |= {
                row["case"]: row["unscored"] for row in segmented if row["case"] in present and row.get("unscored")
            }
        if flagged := [row["case"] for row in segmented if row["status"] == "flagged"]:
            logger.warning(
                "Flagged, as their scans look wrong: %s, such as %s.", counted(len(flagged), "case"), flagged[0]
            )
        if doubtful := sum(row["review"] == "yes" for row in segmented):
            logger.info("%d of the %d masks need review; the report lists them first.", doubtful, len(segmented))
        groups = [list(own) for patient, own in itertools.groupby(segmented, lambda row: row["patient"]) if patient]
        output.write_report(
            "segmentation",
            self.title,
            preface=self.preface,
            cases=self._with_files(segmented),
            tables=links(output.path, {name: output.path / name for name in ("cases.csv", "metrics.csv")}),
            patients=[visits for visits in groups if len(visits) > 1],
            summary=summarise(segmented),
        )

    def _with_files(self, rows: Sequence[Record]) -> list[Record]:
        """Each row with its picture, and with links to its mask, its uncertainty map and its scans."""
        scans, folder, linked = {case.name: case.images for case in self.cohort.cases}, self.site.path, []
        for row in rows:
            name = row["case"]
            files = {"mask": folder / f"masks/{name}.nii.gz", "uncertainty": folder / f"uncertainty/{name}.nii.gz"}
            images = images_of(row["prepared"], folder) if "prepared" in row else scans.get(name, {})
            files |= {sequence: source.path for sequence, source in images.items()}
            linked.append(row | {"picture": self.site.case_file(name, ".webp"), "files": links(folder, files)})
        return linked


def _mask(case: Case) -> str:
    return f"masks/{case.name}.nii.gz"
