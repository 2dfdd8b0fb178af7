"""An output folder as the page sees it. Nothing is held in memory that a run or another tab could outdate."""

import logging
from pathlib import Path
from typing import Any

from werkzeug.exceptions import BadRequest, Conflict, NotFound

from custom_components.arguments import Location
from custom_components.errors import InputError
from custom_components.files import digest, read_json
from custom_components.regions import LEVEL_COLOURS, LEVEL_NAMES
from custom_components.reports.case_table import CHANGES, VOLUMES, case_rows
from custom_components.review.case import ShownCase
from custom_components.review.chain import Chain
from custom_components.review.job import Job
from custom_components.review.scans import MOVED, Scans
from custom_components.review.slices import CaseSlices
from custom_components.sites import Site
from custom_components.sites.owned import STORE
from custom_components.sites.reviews import DECISIONS, Reviews, subject
from custom_components.sites.run_folder import FORMAT_VERSION
from custom_components.sites.site import Record
from custom_components.sites.sources import MASK_STAGES, top_folder

logger = logging.getLogger(__name__)
MAX_COMMENT = 2000
_SHOWN = ("case", "status", "message", "reliability", "review", "patient", "visit", *VOLUMES, *CHANGES)


class ReviewedSite:
    """The folder of a segmentation or a chain. A stage of a chain stands for the chain.

    Args:
        dataset_dir: where the scans are now, if they have moved.
        is_demo: it is the chain on the demo's phantoms, which may not have started yet.
    """

    def __init__(self, path: Path, dataset_dir: Location | None = None, is_demo: bool = False) -> None:
        self.path = top_folder(path.resolve())
        self.dataset_dir = None if dataset_dir is None else Path(dataset_dir).absolute()
        run = {} if is_demo else _read_run(self.path)
        self.is_phantoms = is_demo or run["data"]["phantoms"]
        self.chain = Chain(self.path) if is_demo or "chain" in run["components"] else None
        self.stages = [Site(self.path / name) for name in MASK_STAGES] if self.chain else [Site(self.path)]
        self.scans, self.reviews, self.job = Scans(self.stages[0], self.dataset_dir), Reviews(self.path), Job(self.path)
        self._names: dict[str, str] = {}
        self.scans.cases()
        if self.reviews.folder.exists() and (problem := self._update_tables()):
            logger.warning(problem)

    def status(self) -> dict[str, Any]:
        """The run's progress, the time that the final masks will then take, and a ``stamp`` of the worklist."""
        status = self.job.status()
        if status.get("task") in ("fine-tuning", "adapting"):
            status["seconds_after"] = round(sum(record.get("seconds") or 0 for record in self.stages[0].records()))
        watched = [stage.path / name for stage in self.stages for name in (f"{STORE}/cases", "masks", "run.json")]
        watched += [self.path / STORE / name for name in ("reviews", "annotations", "sketches", "chain.json")]
        watched += [self.path / name for name in ("run.json", "selection/selection.csv", "annotations")]
        return status | {"stamp": digest([path.exists() and path.stat().st_mtime_ns for path in watched])}

    def worklist(self) -> dict[str, Any]:
        """The rows of ``cases.csv``, in its order, with their reviews; and a chain's slices and verdict."""
        stamp, cases = self.status()["stamp"], self.scans.cases()
        latest: dict[str, tuple[Record, Site]] = {}
        for stage in self.stages:
            for record in stage.records():
                if _supersedes(record, latest.get(record["case"])):
                    latest[record["case"]] = record, stage
        refusals = {
            name: reason
            for stage in self.stages
            if (stage.path / "run.json").exists()
            for name, reason in read_json(stage.path / "run.json").get("problems", {}).items()
            if name not in latest or latest[name][0].get("unscored") != reason
        }
        rows: list[dict[str, Any]] = []
        for row in case_rows([record for record, _ in latest.values()], [*cases.values()], refusals):
            name = row["case"]
            review = self.reviews.of(name, latest[name][1] if name in latest else self.stages[0])
            opens = name in cases and name not in refusals
            rows.append({key: row.get(key) for key in _SHOWN} | review | {"id": digest(name), "opens": opens})
        chain = None
        if self.chain:
            self.chain.take_in_files(cases)
            chain = self.chain.describe(
                {row["case"]: latest[row["case"]][0]["scan_key"] for row in rows if row["opens"]}
            )
        return {
            "name": self.path.name,
            "key": digest(str(self.path)),
            "is_phantoms": self.is_phantoms,
            "levels": [{"name": name, "colour": rgb} for name, rgb in zip(LEVEL_NAMES, LEVEL_COLOURS, strict=True)],
            "stamp": stamp,
            "cases": rows,
            "chain": chain,
        }

    def case(self, key: str) -> ShownCase:
        """The case with the worklist's id ``key``, if its scans are still those that were segmented."""
        cases = self.scans.cases()
        if key not in self._names:
            self._names = {digest(name): name for name in cases}
        if (case := cases.get(self._names.get(key, ""))) is None:
            raise NotFound("This case's scans were not in dataset_dir at the last run, so it cannot be shown.")
        latest = None
        for stage in self.stages:
            if (record := stage.record(case.name)) and _supersedes(record, latest):
                latest = record, stage
        if latest is None:
            raise NotFound(f"{case.name} has not been segmented.")
        if not all(file.exists() for file in case.files):
            raise InputError(f"The scans of {case.name} are not where they were; {MOVED}.")
        if self.stages[0].scan_key(case) != latest[0]["scan_key"]:
            raise InputError(f"The scans of {case.name} have changed since its mask was made; segment it again.")
        return ShownCase(case, *latest)

    def describe(self, key: str) -> dict[str, Any]:
        shown = self.case(key)
        slices = self.slices(key).describe() if self.chain else []
        is_final = bool(self.chain) and shown.stage is self.stages[-1]
        facts = {"id": key, "case": shown.name, "slices": slices, "is_final": is_final}
        return shown.describe() | facts | {"review": self.reviews.of(shown.name, shown.stage)}

    def slices(self, key: str) -> CaseSlices:
        chain, shown = self._chain(), self.case(key)
        chain.take_in_files(self.scans.cases())
        chosen = chain.chosen(shown.name, shown.record["scan_key"])
        return CaseSlices(chain.store, shown, chosen, chain.selection().scheme or shown.record["output_scheme"])

    def review(self, key: str, decision: str, comment: str, revision: int, subject: list[Any]) -> dict[str, Any]:
        """Add a review, provided that the reader saw the present mask, ``subject``, and the last review."""
        if decision not in DECISIONS or len(comment) > MAX_COMMENT:
            raise BadRequest(f"A decision is accepted or rejected, and a comment has up to {MAX_COMMENT} characters.")
        shown = self.case(key)
        with self.reviews.lock:
            _check_seen(subject, shown)
            if revision != len(self.reviews.history(shown.name)):
                raise Conflict("This case was reviewed in another tab meanwhile.")
            self.reviews.add(shown.name, decision, comment.strip(), subject)
            return self.reviews.of(shown.name, shown.stage) | {"warning": self._update_tables()}

    def run(self, next_round: bool) -> None:
        self.job.start(*self._chain().next_run(self.dataset_dir, next_round))

    def _chain(self) -> Chain:
        if self.chain is None:
            raise InputError("annotation and adaptation need the output_dir of the site_adaptation chain")
        return self.chain

    def _update_tables(self) -> str | None:
        """Returns the problem if a table cannot be written, as when a spreadsheet has it locked."""
        try:
            for stage in self.stages:
                self.reviews.update_table(stage, stage)
            if self.chain:
                self.reviews.update_table(Site(self.path), self.stages[-1])
        except (InputError, OSError) as error:
            return f"The reviews are saved, but are not yet in cases.csv: {error}"
        return None


def _check_seen(seen: list[Any], shown: ShownCase) -> None:
    now = subject(shown.name, shown.stage)
    if now[0] is None:
        raise InputError(f"The mask of {shown.name} was deleted; the next run makes it again.")
    if seen != now:
        raise Conflict("This case's mask has changed since you opened it.")


def _supersedes(record: Record, earlier: tuple[Record, Site] | None) -> bool:
    """A final mask replaces the first one, unless the scans have changed and only the first has caught up."""
    return earlier is None or earlier[0]["scan_key"] == record["scan_key"]


def _read_run(path: Path) -> dict[str, Any]:
    run = read_json(path / "run.json")
    if not isinstance(run, dict) or "components" not in run:
        raise InputError(f"{path / 'run.json'} is not the record of a run")
    if run["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release of this package; upgrade to use it")
    if run["format_version"] < FORMAT_VERSION:
        raise InputError(f"{path} is in an earlier release's format; repeat the command that made it, to upgrade it")
    evaluator = run["components"].get("evaluator", {}).get("_target_", "")
    if "chain" not in run["components"] and not (evaluator.endswith("segmentation") or (path / "masks").is_dir()):
        raise InputError(f"{path} holds no masks; give the output_dir of a segmentation or of the chain")
    return run
