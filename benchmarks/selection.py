"""Measure RUGS beside the plain references: memory on a large cohort, UGCS's time, and RUA's rate.

    python -m benchmarks.selection
    python -m benchmarks.selection --parts rua --predictions DIR --spacing 2

RUA runs on made-up predictions unless ``--predictions`` names real ones: a folder with a ``.pt`` or ``.npz`` file for
each case, or ``module:function`` that yields the cases. A case is a mapping with ``probabilities`` (S, K, H, W) and
``brain`` (S, H, W). Slices cropped to the brain are padded back to 224 mm with background for the plain reference.
"""

import argparse
import pkgutil
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from torch import Tensor

from custom_components.performance import keep_freed_memory
from custom_components.selection import create_selector
from custom_components.selection.rua import FIELD_MM
from custom_components.selection.ugcs import ugcs
from tests.reference.rugs import made_up_case, plain_ugcs, whole_slice_rua

SHAPE, BRAIN, DEEPEST = (140, 224, 224), (140, 140, 172), (768, 14, 14)


def memory(cases: int) -> None:
    """Stream full-size cases at paper width, then select. The cases share one prediction and differ in features."""
    probabilities, features, brain = made_up_case(0, SHAPE, BRAIN, DEEPEST)
    selector = create_selector("rugs", max_pool_size=155 * cases)
    start = time.perf_counter()
    for case in range(cases):
        selector.observe(
            f"case{case}", range(SHAPE[0]), probabilities, features + torch.randn(SHAPE[0], 768, 1, 1), brain
        )
    chosen = len(selector.select())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"memory: {chosen} of {selector.pool_size} slices chosen in {time.perf_counter() - start:.0f} s")
    print(
        f"  plain  {selector.pool_size * features[0].nbytes / 1e9:.2f} GB for the flattened features alone (computed)"
    )
    print(f"  ours   {peak / 1e9:.2f} GB at the peak of the whole process")


def core_set(candidates: int = 9000, picks: int = 1800, plain_picks: int = 60) -> None:
    """Neighbouring slices have like features and scores, so runs of 35 candidates follow one random walk."""
    runs = torch.randn(candidates // 35 + 1, 35, 3073).cumsum(dim=1).flatten(0, 1)[:candidates]
    features, scores = runs[:, 1:].contiguous(), runs[:, 0].abs()
    start = time.perf_counter()
    rows = [pick.row for pick in ugcs(features, scores, picks)]
    ours = time.perf_counter() - start
    plain_rows = plain_ugcs(features, scores, plain_picks)
    plain = time.perf_counter() - start - ours
    print(f"UGCS: {candidates} candidates, {features.shape[1]} features")
    print(f"  plain  {plain:.1f} s for the first {plain_picks} picks; each later one costs more")
    print(f"  ours   {ours:.1f} s for all {picks}; same first picks: {rows[:plain_picks] == plain_rows}")


def read_cases(source: str | None, made_up: int) -> Iterator[tuple[Tensor, Tensor]]:
    if source is None:
        yield from (made_up_case(seed, SHAPE, BRAIN, (1, 1, 1))[::2] for seed in range(made_up))
        return
    if Path(source).is_dir():
        paths = sorted(path for path in Path(source).iterdir() if path.suffix in (".pt", ".npz"))
        cases = (np.load(path) if path.suffix == ".npz" else torch.load(path, weights_only=True) for path in paths)
    else:
        cases = pkgutil.resolve_name(source)()
    for case in cases:
        probabilities, brain = torch.as_tensor(case["probabilities"]).float(), torch.as_tensor(case["brain"]).bool()
        holds_brain = brain.flatten(1).any(dim=1)
        yield probabilities[holds_brain], brain[holds_brain]


def whole_slices(probabilities: Tensor, spacing: float) -> Tensor:
    height, width = probabilities.shape[2:]
    side = round(FIELD_MM / spacing)
    whole = torch.zeros(*probabilities.shape[:2], max(side, height), max(side, width))
    whole[:, 0] = 1
    whole[..., :height, :width] = probabilities
    return whole


def k_means_split(values: np.ndarray) -> int:
    """The paper's two-means, by k-means++."""
    clusters = KMeans(2, n_init=1, random_state=0).fit(values[:, None])
    return int((clusters.labels_ == clusters.cluster_centers_.argmax()).sum())


def rua_rate(source: str | None, made_up: int, spacing: float, every: int) -> None:
    """Ours scores all slices, without and with skipping; the plain reference scores one in ``every``."""
    pool_size = sum(len(brain) for _, brain in read_cases(source, made_up))
    selectors = {
        "ours": create_selector("rugs", spacing=spacing),
        "ours, skipping": create_selector("rugs", spacing=spacing, max_pool_size=round(1.1 * pool_size)),
    }
    seconds = dict.fromkeys(["plain", *selectors], 0.0)
    plain_scores, our_scores = [], []
    for case, (probabilities, brain) in enumerate(read_cases(source, made_up)):
        features = torch.randn(len(brain), 8, 2, 2)
        for name, selector in selectors.items():
            start = time.perf_counter()
            selector.observe(str(case), range(len(brain)), probabilities, features, brain)
            seconds[name] += time.perf_counter() - start
        sample = slice(case % every, None, every)
        our_scores += selectors["ours"].summaries[str(case)]["scores"][sample].tolist()
        whole = whole_slices(probabilities[sample], spacing)
        start = time.perf_counter()
        plain_scores += [whole_slice_rua(one, k_means_split) for one in whole]
        seconds["plain"] += time.perf_counter() - start

    plain = seconds["plain"] / len(plain_scores)
    print(f"RUA: {pool_size} {'real' if source else 'made-up'} slices, {torch.get_num_threads()} threads")
    print(f"  {'plain':15}{1e3 * plain:6.2f} ms a slice, on {len(plain_scores)} of them")
    for name in selectors:
        print(f"  {name:15}{1e3 * seconds[name] / pool_size:6.2f} ms a slice, {plain * pool_size / seconds[name]:.1f}×")
    thorough, skipping = selectors.values()
    skipped = sum(int((~summary["scored"]).sum()) for summary in skipping.summaries.values())
    print(f"  skipped {skipped / pool_size:.0%}; same choices: {thorough.select() == skipping.select()}")
    print(f"  rank correlation with the whole-slice scores: {spearmanr(plain_scores, our_scores).statistic:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=["memory", "ugcs", "rua"], default=["memory", "ugcs", "rua"])
    parser.add_argument("--memory_cases", type=int, default=260)
    parser.add_argument("--rua_cases", type=int, default=12, help="how many to make up")
    parser.add_argument("--predictions")
    parser.add_argument("--spacing", type=float, default=1.0, help="of the real predictions, in mm")
    parser.add_argument("--every", type=int, default=5)
    args = parser.parse_args()

    torch.manual_seed(0)
    keep_freed_memory()
    if "memory" in args.parts:  # first, because the peak is the whole process's
        memory(args.memory_cases)
    if "ugcs" in args.parts:
        core_set()
    if "rua" in args.parts:
        rua_rate(args.predictions, args.rua_cases, args.spacing if args.predictions else 1.0, args.every)


if __name__ == "__main__":
    main()
