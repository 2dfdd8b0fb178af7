"""From each trial's scores to a table of methods, with paired intervals."""

import itertools
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy import stats

from custom_components.metrics import Scores
from custom_components.metrics.verdict import interval
from custom_components.regions import REGIONS
from custom_components.reports.summary import mean_score

COLUMNS = (
    *("method", "cases", "seeds", "dice", "dice_low", "dice_high", "gain", "gain_low", "gain_high", "worst_gain"),
    *("dice_et", "dice_tc", "dice_wt", "hd95", "sensitivity", "precision", "reliability_spearman", "seconds"),
    *("dice_present", "dice_seed_sd"),
    *(f"{metric}_{region.lower()}" for metric in Scores._fields[1:4] for region in REGIONS),
    *Scores._fields[4:],
    *(f"{metric}_{region.lower()}" for metric in Scores._fields[4:] for region in REGIONS),
)


def compare(
    rows: Sequence[Mapping[str, Any]], seconds: Mapping[str, float], absent: Container[tuple[str, str]] = ()
) -> list[dict[str, Any]]:
    """One row for each method, from rows of ``method``, ``seed``, ``case``, ``region``, scores and ``reliability``.

    The case is the unit: its Dice is averaged over regions and seeds before intervals are taken. Gains are paired with
    the first method's, and ``worst_gain`` is the lowest of any case under any seed. ``dice_present`` leaves out the
    ``absent`` (case, region) pairs, as the papers do.
    """
    by_method = defaultdict(list)
    for row in rows:
        by_method[row["method"]].append(row)
    baseline = _means(next(iter(by_method.values())), "dice")
    table = []
    for method, own in by_method.items():
        dice, estimates = _means(own, "dice"), _means(own, "reliability")
        gains = {key: value - baseline[key] for key, value in dice.items() if key in baseline}
        entry = {"method": method, "cases": len(_by_case(dice)), "seeds": len({row["seed"] for row in own})}
        for column, value in zip(("dice", "dice_low", "dice_high"), interval(_by_case(dice)), strict=True):
            entry[column] = None if value is None else min(max(value, 0), 1)
        if gains:
            entry |= zip(("gain", "gain_low", "gain_high"), interval(_by_case(gains)), strict=True)
        entry |= {"worst_gain": min(gains.values(), default=None), "seconds": seconds[method]}
        entry |= {metric: mean_score(own, metric) for metric in Scores._fields[1:]}
        for metric, region in itertools.product(Scores._fields, REGIONS):
            entry[f"{metric}_{region.lower()}"] = mean_score([row for row in own if row["region"] == region], metric)
        if present := [row["dice"] for row in own if (row["case"], row["region"]) not in absent]:
            entry["dice_present"] = fmean(present)
        if len(seeds := {row["seed"] for row in own}) > 1:
            entry["dice_seed_sd"] = stdev(fmean(row["dice"] for row in own if row["seed"] == seed) for seed in seeds)
        pairs = np.array([(dice[key], estimates[key]) for key in dice])
        if np.ptp(pairs, axis=0).all():
            entry["reliability_spearman"] = float(stats.spearmanr(*pairs.T).statistic)
        table.append(entry)
    return table


def _means(rows: Sequence[Mapping[str, Any]], column: str) -> dict[tuple[str, int], float]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["case"], row["seed"]].append(row[column])
    return {key: fmean(values) for key, values in groups.items()}


def _by_case(values: Mapping[tuple[str, int], float]) -> list[float]:
    groups = defaultdict(list)
    for (case, _), value in values.items():
        groups[case].append(value)
    return [fmean(group) for group in groups.values()]
