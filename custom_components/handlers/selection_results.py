"""What a selection run leaves: the chosen slices, their drafts and the report."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import IterationEvents
from tqdm import tqdm

from custom_components import distributed
from custom_components.annotation import SelectedSlice, add_round, observe_scan
from custom_components.annotation.drafts import write_draft, write_label_names
from custom_components.arguments import checked
from custom_components.bundling import Cohort, Model, RunFolder
from custom_components.bundling.rounds import EarlierSelections
from custom_components.cases import SCHEMES
from custom_components.cases.loading import load_cases
from custom_components.errors import InputError, check_choice
from custom_components.files import write_bytes, write_tensors
from custom_components.regions import activate, to_levels
from custom_components.reports.pictures import MAX_PICTURES, slice_figure
from custom_components.selection import RUA, Choice, Selector, create_selector

logger = logging.getLogger(__name__)


def selector_for(cohort: Cohort, model: Model, earlier: EarlierSelections, method: str, **settings: Any) -> Selector:
    """The selector ``method``, told what the headers and the model already say of the pool."""
    pool = {"labelled": earlier.pairs, "spacing": model.voxel_mm}
    return create_selector(method, model.summaries, **pool, **settings)


class SelectionResults:
    """Shows each case to the selector, and at the end writes what it chose.

    Only a small summary of a case is kept, so the chosen slices are predicted once more for their drafts and pictures.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        cohort: Cohort,
        selector: Selector,
        output_scheme: str = "brats2023",
        pictures: bool = True,
    ) -> None:
        check_choice("output_scheme", output_scheme, SCHEMES)
        self.output, self.cohort, self.selector, self.scheme = output, cohort, selector, output_scheme
        self.pictures = pictures
        self.rua = getattr(selector, "rua", RUA(selector.spacing))

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._add_case)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def _add_case(self, engine: Any) -> None:
        data = engine.state.output
        record = {"refusal": data["refusal"]} if "refusal" in data else {}
        if not record:
            maps = {name: batch[0] for name, batch in data["prediction"].features.items()}
            record = {"summary": observe_scan(self.selector, data["case"].name, data["scan"], data["image"], maps)}
        write_tensors(self.output.progress / f"{data['index']}.pt", record)

    def _gather(self) -> None:
        """Take in the cases that another process observed, or this one before an interruption."""
        for index, case in enumerate(self.cohort.cases):
            if case.name not in self.selector.summaries:
                record = torch.load(self.output.progress / f"{index}.pt", weights_only=True)
                if "refusal" in record:
                    self.output.problems[case.name] = record["refusal"]
                else:
                    self.selector.add(case.name, record["summary"])

    def _finish(self, engine: Any) -> None:
        distributed.barrier()
        if distributed.rank():
            return
        self._gather()
        output, choices = self.output, self.selector.select()
        if not choices:
            reason = "; ".join(f"{name}: {why}" for name, why in list(output.problems.items())[:3])
            raise InputError(f"no slice is left to choose: {reason or 'earlier_selections has them all'}")
        by_case = defaultdict(list)
        for rank, choice in enumerate(choices, start=1):
            by_case[choice.case].append((rank, choice))
        cases = [case for case in self.cohort.cases if case.name in by_case]
        loaded = tqdm(load_cases(cases, engine.dataset.transform), "drafting", len(cases), unit="case", delay=2)
        entries = [entry for data in loaded for entry in self._draft(engine, data, by_case[data["case"].name])]
        entries.sort(key=lambda entry: entry["rank"])

        write_label_names(output.path / "drafts", self.scheme)
        add_round(output.path, [entry["item"] for entry in entries], self.scheme)
        self.cohort.keep_phantoms(output.path)
        output.write_report(
            "selection",
            "Slices to annotate",
            entries=entries,
            pool=self.selector.pool_size,
            earlier=len(self.selector.labelled),
        )
        logger.info("Chose %d of %d slices, in %d cases.", len(choices), self.selector.pool_size, len(cases))

    def _draft(self, engine: Any, data: dict[str, Any], chosen: Sequence[tuple[int, Choice]]) -> list[dict[str, Any]]:
        if "refusal" in data:
            raise InputError(f"{data['case'].name} changed during the run: {data['refusal']}")
        scan, geometry = data["scan"], data["scan"].geometry
        rows = [geometry.axial_index(choice.slice) - scan.box[2].start for _, choice in chosen]
        image, placement = data["image"][..., rows], data["placement"].of_slices(len(rows))
        probabilities = activate(
            engine.adapter.predict(image[None].to(engine.state.device), engine.network).logits
        ).cpu()
        levels = (to_levels(placement.back(probabilities))[0, 0] * scan.brain[..., rows]).numpy()
        planes = np.zeros((*geometry.shape[:2], len(rows)), dtype=np.uint8)
        planes[scan.box[:2]] = levels
        by_index = {choice.slice: planes[..., number] for number, (_, choice) in enumerate(chosen)}
        drafts = write_draft(
            self.output.path / "drafts" / f"{data['case'].name}.nii.gz", by_index, geometry, self.scheme
        )

        entries = []
        for number, (rank, choice) in enumerate(chosen):
            item = SelectedSlice(
                choice.case, geometry.axial_axis, choice.slice, choice.score, draft=drafts[choice.slice]
            )
            picture = (
                self._picture(rank, image[..., number], probabilities[..., number])
                if self.pictures and rank <= MAX_PICTURES
                else {}
            )
            entries.append({"rank": rank, "item": item, "facts": choice.facts, **picture})
        return entries

    def _picture(self, rank: int, image: torch.Tensor, probabilities: torch.Tensor) -> dict[str, Any]:
        regions = self.rua.explain(probabilities[0], image.bool().any(dim=0))
        parts = (image, to_levels(probabilities)[0, 0], regions.entropy, regions.labels, regions.counted)
        picture, panels = slice_figure(*(part.numpy() for part in parts))
        write_bytes(path := self.output.progress / f"{rank}.webp", picture)
        return {"picture": path, "panels": panels}
