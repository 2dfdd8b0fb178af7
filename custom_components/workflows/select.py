"""Selecting slices, round after round: a summary of each case, the drafts, and the annotator's page."""

import copy
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.data import Dataset
from monai.inferers import Inferer
from tqdm import tqdm

from custom_components import annotation
from custom_components.annotation import SelectedSlice, Selection
from custom_components.arguments import Count, checked
from custom_components.cases import SCHEMES, Case, write_nifti
from custom_components.cases.loading import load_cases
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import encode
from custom_components.errors import InputError, check_choice, counted
from custom_components.files import digest, file_hash, read_json, write_bytes, write_json, write_tensors
from custom_components.models import Model
from custom_components.networks.features import volume_features
from custom_components.reports.pictures import MAX_PICTURES, slice_figure
from custom_components.selection import Choice, Selector, create_selector
from custom_components.selection.budget import Budget, budget_count
from custom_components.sites import Cohort, RunFolder
from custom_components.sites.streams import model_name
from custom_components.transforms import segment
from custom_components.workflows.annotator_files import page_rows, write_workspace
from custom_components.workflows.case_results import CaseResults
from custom_components.workflows.evaluator import CaseEvaluator
from custom_components.workflows.mask_facts import read_mask
from custom_components.workflows.progress import Progress
from custom_components.workflows.rounds import EarlierSelections

logger = logging.getLogger(__name__)
#: The SFADA paper's budget, which a 2-D model needs.
_SLICE_MODEL_BUDGET = 0.05


def selector_for(
    model: Model, earlier: EarlierSelections, method: str, budget: Budget = None, **settings: Any
) -> Selector:
    """The selector ``method`` for a model. Without a budget, a 3-D model gets one slice a case, and a 2-D one 5%."""
    if budget is None and model.spatial_dims == 2:
        budget = _SLICE_MODEL_BUDGET
    pool = {"labelled": earlier.pairs, "spacing": model.voxel_mm}
    return create_selector(method, model.summaries, budget=budget, **pool, **settings)


def selection(
    output: RunFolder, dataset: Dataset, inferer: Inferer, val_handlers: Sequence[Any] = (), **results: Any
) -> CaseEvaluator:
    """The engine that hands out the next round of slices, if one is due.

    Args:
        inferer: for a 2-D model. A 3-D model runs with its own.
        results: the keywords of ``SelectionResults``.
    """
    model: Model = output.inputs["model"]
    handlers = [SelectionResults(output, output.cohort, **results), *val_handlers, Progress("scoring", "case")]
    inferer = inferer if model.spatial_dims == 2 else model.inferer()
    return CaseEvaluator(model.device, dataset, model.network, inferer, None, handlers)


class SelectionResults(CaseResults):
    """Records each new case's summary and mask, and at the end adds a round to ``selection.csv`` if one is due.

    A round is due if there are new cases, if the budget is not yet spent, or if ``round`` asks for it. Slices that were
    handed out never change. Flagged cases are not in the pool.

    Args:
        pictures: false makes nothing for a person to look at: no pictures, and no workspaces.
        round: the number of the round wanted.
        remove_specks: from the drafts, as for ``segment``.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        cohort: Cohort,
        selector: Selector,
        output_scheme: str = "brats2023",
        pictures: bool = True,
        round: Count | None = None,
        remove_specks: bool | None = None,
    ) -> None:
        check_choice("output_scheme", output_scheme, SCHEMES)
        super().__init__(output, cohort)
        self.selector, self.scheme, self.pictures, self.round = selector, output_scheme, pictures, round
        self.remove_specks = remove_specks
        self.kind = digest([selector.key, output.record["model"].get("network_def")])

    def _start(self, engine: CaseEvaluator) -> None:
        is_started = annotation.has_selection(self.site.path)
        self.earlier = annotation.read_selection(self.site.path) if is_started else Selection([], self.scheme)
        self.is_asked = (self.round or 1) > self.earlier.rounds
        if (self.round or 1) > self.earlier.rounds + 1:
            raise InputError(f"round is {self.round}, but the next round is {self.earlier.rounds + 1}")
        super()._start(engine)

    def _is_done(self, case: Case, engine: CaseEvaluator) -> bool:
        """An earlier model's summary serves, unless a whole round is to be chosen."""
        record = self.output.finished(case)
        if record is None or record["kind"] != self.kind:
            return False
        return not self.is_asked or record["model"] == model_name(self.output.record)

    def _add_case(self, engine: Any) -> None:
        (data,) = engine.state.output
        case, scan, placement, prediction = (data[key] for key in ("case", "scan", "placement", "prediction"))
        if not scan.flags:
            write_tensors(self.site.case_file(case.name, ".pt"), self._observe(engine, data))
            levels = segment(prediction.logits[0], scan, placement, self.remove_specks)
            values = scan.uncrop(encode(levels.numpy(), "brats2023"))
            write_nifti(self.site.case_file(case.name, ".nii.gz"), scan.geometry.to_file(values), scan.geometry.header)
        facts = {"kind": self.kind, "model": model_name(self.output.record), "flags": scan.flags}
        self.site.save(self.output.new_record(case) | facts)

    def _observe(self, engine: CaseEvaluator, data: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        name, scan, prediction, selector = data["case"].name, data["scan"], data["prediction"], self.selector
        if prediction.features is not None:
            maps = {kind: batch[0] for kind, batch in prediction.features.items()}
            return annotation.observe_scan(selector, name, scan, data["image"], maps)
        view, network = self.output.inputs["model"].views(data)[0], engine.adapter.members[0].source
        image = view[0][None].to(engine.state.device)
        features = volume_features(network, image, selector.features) if selector.features else None
        return annotation.observe_volume(selector, name, scan, data["placement"], prediction.logits[0], features, view)

    def _finish(self, engine: CaseEvaluator) -> None:
        records = [record for case in self.cohort.cases if (record := self.site.current(case))]
        flagged = {record["case"]: "; ".join(record["flags"]) for record in records if record["flags"]}
        pool = {record["case"]: record["scan_key"] for record in records if record.get("kind") == self.kind}
        pool = {name: key for name, key in pool.items() if name not in flagged}
        for name in pool.keys() - self.selector.summaries.keys():
            self.selector.add(name, torch.load(self.site.case_file(name, ".pt"), weights_only=True))
        self.selector.labelled |= set(self.earlier.pairs(pool))
        whole = {item.case for item in self.earlier.slices if item.whole and item.is_of(pool.get(item.case))}
        for name in whole & pool.keys():
            self.selector.labelled |= {(name, index) for index in self.selector.summaries[name]["slices"].tolist()}

        choices = self._choose(pool)
        if not choices and not self.earlier.slices:
            reason = "; ".join(f"{name}: {why}" for name, why in list((self.output.problems | flagged).items())[:3])
            raise InputError(f"no slice is left to choose: {reason or 'earlier_selections has them all'}")
        ours = ["selection.json"] if self.site.is_edited("selection.csv") else ["selection.json", "selection.csv"]
        handed_out = annotation.add_round(self.site.path, self._draft(engine, choices, pool), self.scheme)
        for name in ours:
            if (self.site.path / name).exists():
                self.site.claim(name, file_hash(self.site.path / name))
        self._write_report(handed_out, flagged)
        if choices:
            cases = len({choice.case for choice in choices})
            chosen = counted(len(choices), "slice"), counted(cases, "case")
            logger.info("Round %d: chose %s, in %s.", handed_out.rounds, *chosen)
        else:
            logger.info("No new slice is due; --round %d asks for more.", handed_out.rounds + 1)

    def _choose(self, pool: Mapping[str, str]) -> list[Choice]:
        """New cases get the share of the budget that the earlier ones got. Then what is left of it is spent."""
        selector, budget = self.selector, self.selector.budget
        whole = budget_count(budget, selector.pool_size, len(pool))
        if self.is_asked:
            return selector.select(whole)
        offered = self.site.round_file(self.earlier.rounds, ".json")
        served = {name: pool.get(name) for name, _ in selector.labelled}
        seen, choices = read_json(offered) if offered.exists() else served, []
        if new := [name for name, key in pool.items() if seen.get(name) != key]:
            share = budget_count(budget, sum(len(selector.summaries[name]["slices"]) for name in new), len(new))
            if isinstance(budget, int):
                share = min(share, math.ceil(budget * len(new) / max(len(seen), 1)))
            among_new = copy.copy(selector)  # The served cases are there for their slices to be kept away from.
            among_new.summaries = {name: selector.summaries[name] for name in pool if name in new or name in served}
            choices = among_new.select(share)
            selector.labelled |= {(choice.case, choice.slice) for choice in choices}
        return choices + selector.select(max(whole - len(self.earlier.slices) - len(choices), 0))

    def _draft(self, engine: CaseEvaluator, choices: Sequence[Choice], pool: Mapping[str, str]) -> list[SelectedSlice]:
        """Write the next round's drafts, workspaces and pictures, and note which cases it was chosen from."""
        if not choices:
            return []
        number, ranks = self.earlier.rounds + 1, defaultdict(list)
        for rank, choice in enumerate(choices):
            ranks[choice.case].append(rank)
        cases = [case for case in self.cohort.cases if case.name in ranks]
        loaded = load_cases(cases, engine.dataset.transform if self.pictures else dict)
        slices = {}
        for data in tqdm(loaded, "drafting", len(cases), unit="case", delay=2):
            if "refusal" in data:
                raise InputError(f"{data['case'].name} changed during the run: {data['refusal']}")
            case, geometry = data["case"], read_geometry(data["case"])
            levels = read_mask(self.site.case_file(case.name, ".nii.gz"), "brats2023", case, geometry)
            indices = [choices[rank].slice for rank in ranks[case.name]]
            planes = annotation.planes_of(levels, geometry, indices)
            name = annotation.draft_path(self.site.path, case.name, number).relative_to(self.site.path).as_posix()
            with self.site.writing(name) as path:
                drafts = annotation.write_draft(path, planes, geometry, self.scheme)
            if self.pictures:
                write_workspace(self.site, case.name, data["scan"], number, indices, self.scheme)
            for rank, index in zip(ranks[case.name], indices, strict=True):
                where = case.name, geometry.axial_axis, index
                slices[rank] = SelectedSlice(*where, choices[rank].score, draft=drafts[index], scan=pool[case.name])
                if self.pictures and rank < MAX_PICTURES:
                    scan = data["scan"]
                    image = scan.image[..., geometry.axial_index(index) - scan.box[2].start].numpy()
                    picture = slice_figure(image, geometry.spacing, planes[index][scan.box[:2]])
                    write_bytes(self.site.case_file(case.name, f".{index}.webp"), picture)

        existing = set(self.site.listing("drafts"))
        annotation.write_label_names(self.site.path / "drafts", self.scheme)
        for name in set(self.site.listing("drafts")) - existing:
            self.site.claim(name, file_hash(self.site.path / name))
        write_json(self.site.round_file(number, ".json"), pool)
        return [slices[rank] for rank in range(len(choices))]

    def _write_report(self, handed_out: Selection, flagged: Mapping[str, str]) -> None:
        newest_first = sorted(handed_out.slices, key=lambda item: -item.round)
        rows = page_rows(self.site, newest_first, self.cohort.cases)
        self.output.write_report("selection", "Slices to annotate", slices=rows, flagged=flagged)
