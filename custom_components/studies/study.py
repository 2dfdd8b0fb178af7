"""The study runner: methods × seeds × folds, each trial through the real bundles."""

import itertools
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import numpy as np

from custom_components.arguments import Count, Natural, checked
from custom_components.cases.reading import read_geometry, read_label
from custom_components.errors import InputError
from custom_components.files import read_json, write_bytes
from custom_components.metrics import Scores
from custom_components.regions import REGIONS
from custom_components.sites import Cohort, RunFolder
from custom_components.studies.methods import Methods, expand_methods
from custom_components.studies.statistics import COLUMNS, compare
from custom_components.tables import read_table

logger = logging.getLogger(__name__)


class Trial(NamedTuple):
    """One method's turn. It is scored on ``test``, and may learn from annotations of ``pool``."""

    settings: Mapping[str, Any]
    seed: int
    pool: Sequence[str]
    test: Sequence[str]
    folder: Path
    prepared_dir: Path


class Design(Protocol):
    """How a family of methods is tried."""

    note: str

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse a method or setting that does not exist."""

    def run(self, trial: Trial) -> Sequence[RunFolder]:
        """Run the trial's stages; the last one evaluates."""


class Study:
    """Writes ``comparison.csv``, ``scores.csv`` and the report. Finished trials are not run again.

    Args:
        methods: see ``expand_methods``, or the name of one of ``presets``. The first is the baseline.
        seeds: a list, or how many from ``first_seed`` on. Each decides the folds, the order of cases and every draw.
        folds: the number of parts that the cases are split into. With 1, every case is both in the pool and tested.
        presets: named values of ``methods``. Such a study's table and report are also kept in ``tables``.
    """

    @checked
    def __init__(
        self,
        output: RunFolder,
        cohort: Cohort,
        design: Design,
        methods: Methods,
        seeds: int | Sequence[int],
        first_seed: Natural = 0,
        folds: Count = 1,
        presets: Mapping[str, Methods] | None = None,
    ) -> None:
        self.preset = next((name for name in presets or {} if name == methods), None)
        self.methods = expand_methods(presets[self.preset] if presets and self.preset else methods)
        counted = range(first_seed, first_seed + seeds) if isinstance(seeds, int) else ()
        self.seeds = list(seeds if isinstance(seeds, list | tuple) else counted)
        if not self.methods or not self.seeds or not all(type(seed) is int and seed >= 0 for seed in self.seeds):
            raise InputError(f"a study needs methods, and seeds as a count or a list of whole numbers, not {seeds!r}")
        if folds > len(cohort.cases):
            raise InputError(f"folds is {folds}, but there are only {len(cohort.cases)} cases")
        for settings in self.methods.values():
            design.check(settings)
        self.output, self.cohort, self.design, self.folds = output, cohort, design, folds

    def run(self) -> None:
        output, rows, seconds = self.output, [], defaultdict(list)
        turns = list(itertools.product(dict.fromkeys(self.seeds), range(self.folds), self.methods))
        for number, (seed, fold, label) in enumerate(turns, start=1):
            logger.info("Trial %d of %d: %s, seed %d, fold %d", number, len(turns), label, seed, fold)
            stages = self.design.run(self._trial(label, seed, fold))
            for stage in stages:
                output.problems |= stage.problems
            seconds[label].append(sum(read_json(stage.path / "run.json")["seconds"] for stage in stages))
            rows += [{"method": label, "seed": seed, "fold": fold, **row} for row in _scores(stages[-1].path)]
        if not rows:
            raise InputError(f"no case could be scored: {next(iter(output.problems.values()))}")
        columns = ("method", "seed", "fold", "case", "region", *Scores._fields, "reliability")
        output.write_table("scores.csv", columns, rows)
        table = compare(rows, {label: fmean(times) for label, times in seconds.items()}, self._absent_regions(rows))
        output.write_table("comparison.csv", COLUMNS, table)
        output.write_report(
            "study",
            "Comparison of methods",
            table=[dict.fromkeys(COLUMNS) | row for row in table],
            note=self.design.note,
            folds=self.folds,
        )
        if self.preset:
            for file in (output.path / "comparison.csv", output.path / "report.html"):
                with output.site.writing(f"tables/{self.preset}{file.suffix}") as copy:
                    write_bytes(copy, file.read_bytes())

    def _absent_regions(self, rows: Sequence[Mapping[str, Any]]) -> set[tuple[str, str]]:
        """The (case, region) pairs that the labels lack. Only a Dice of 0 or 1 can be of one."""
        suspects = {row["case"] for row in rows if row["dice"] in (0, 1)}
        highest = {
            case.name: read_label(case, read_geometry(case)).max()
            for case in self.cohort.cases
            if case.name in suspects
        }
        return {(name, region) for name in highest for region, level in REGIONS.items() if level > highest[name]}

    def _trial(self, label: str, seed: int, fold: int) -> Trial:
        names = [self.cohort.cases[row].name for row in np.random.default_rng(seed).permutation(len(self.cohort.cases))]
        test = names[fold :: self.folds]
        safe = re.sub(r"[^\w.-]", "_", label).strip(".")
        name = safe if safe == label else f"{safe}-{zlib.crc32(ascii(label).encode()):08x}"
        folder = self.output.path / "trials" / f"{name}_seed{seed}_fold{fold}of{self.folds}"
        pool = names if self.folds == 1 else set(names) - set(test)
        return Trial(self.methods[label], seed, sorted(pool), test, folder, self.cohort.prepared_dir)


def _scores(folder: Path) -> list[dict[str, Any]]:
    estimates = {row["case"]: row["reliability"] for _, row in read_table(folder / "cases.csv", ["case"])}
    return [
        {"case": row["case"], "region": row["region"], "reliability": float(estimates[row["case"]])}
        | {metric: float(row[metric]) for metric in Scores._fields if row.get(metric)}
        for _, row in read_table(folder / "metrics.csv", ["case"])
    ]
