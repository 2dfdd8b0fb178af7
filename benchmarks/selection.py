"""Measure RUGS beside the plain references: memory on a large cohort, UGCS's time, and RUA's rate.

    python -m benchmarks.selection
    python -m benchmarks.selection --parts rua --dataset_dir SCANS

RUA runs on made-up predictions, or on those of the shipped model for ``--dataset_dir``, enlarged to 1 mm. The plain
reference takes whole slices of 224 mm.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import interpolate

from custom_components.bundling import load_model
from custom_components.cases import find_cases, read_scan
from custom_components.networks import AxialInferer
from custom_components.runtime import keep_freed_memory
from custom_components.selection import create_selector
from custom_components.selection.rua import FIELD_MM
from custom_components.selection.ugcs import ugcs
from tests.reference.rugs import made_up_case, plain_ugcs, whole_slice_rua

SHAPE, BRAIN, DEEPEST = (140, 224, 224), (140, 140, 172), (768, 14, 14)


def memory(cases: int) -> None:
    """Stream full-size cases at paper width, then select. The cases share one prediction and differ in features."""
    probabilities, features, brain = made_up_case(0, SHAPE, BRAIN, DEEPEST)
    selector = create_selector("rugs")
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


@torch.no_grad()
def predictions(dataset_dir: str | None, made_up: int) -> list[tuple[Tensor, Tensor]]:
    """Each case's probabilities (S, K, H, W) and brain (S, H, W), at the paper's 1 mm."""
    if dataset_dir is None:
        return [made_up_case(seed, SHAPE, BRAIN, (1, 1, 1))[::2] for seed in range(made_up)]
    model, cases = load_model(Path(__file__).parents[1] / "bundles" / "sfada_net"), []
    for case in find_cases(dataset_dir):
        image, _ = model.grid(read_scan(case))
        probabilities = AxialInferer()(image[None], model.network)[0].movedim(3, 0).softmax(dim=1)
        brain = image.bool().any(dim=0).movedim(2, 0)[:, None].float()
        enlarged = interpolate(torch.cat([probabilities, brain], dim=1), scale_factor=model.voxel_mm, mode="bilinear")
        cases.append((enlarged[:, :-1].clamp(0, 1), enlarged[:, -1] > 0.5))
    return cases


def whole_slices(probabilities: Tensor) -> Tensor:
    height, width = probabilities.shape[2:]
    whole = torch.zeros(*probabilities.shape[:2], max(FIELD_MM, height), max(FIELD_MM, width))
    whole[:, 0] = 1
    whole[..., :height, :width] = probabilities
    return whole


def k_means_split(values: np.ndarray) -> int:
    """The paper's two-means, by k-means++."""
    clusters = KMeans(2, n_init=1, random_state=0).fit(values[:, None])
    return int((clusters.labels_ == clusters.cluster_centers_.argmax()).sum())


def rua_rate(source: str | None, made_up: int, every: int) -> None:
    """Ours scores all slices; the plain reference scores one in ``every``."""
    cases = predictions(source, made_up)
    pool_size = sum(len(brain) for _, brain in cases)
    selectors = {
        "ours": create_selector("rugs"),
    }
    seconds = dict.fromkeys(["plain", *selectors], 0.0)
    plain_scores, our_scores = [], []
    for case, (probabilities, brain) in enumerate(cases):
        features = torch.randn(len(brain), 8, 2, 2)
        for name, selector in selectors.items():
            start = time.perf_counter()
            selector.observe(str(case), range(len(brain)), probabilities, features, brain)
            seconds[name] += time.perf_counter() - start
        sample = slice(case % every, None, every)
        our_scores += selectors["ours"].summaries[str(case)]["scores"][sample].tolist()
        whole = whole_slices(probabilities[sample])
        start = time.perf_counter()
        plain_scores += [whole_slice_rua(one, k_means_split) for one in whole]
        seconds["plain"] += time.perf_counter() - start

    plain = seconds["plain"] / len(plain_scores)
    print(f"RUA: {pool_size} {'real' if source else 'made-up'} slices, {torch.get_num_threads()} threads")
    print(f"  {'plain':15}{1e3 * plain:6.2f} ms a slice, on {len(plain_scores)} of them")
    for name in selectors:
        print(f"  {name:15}{1e3 * seconds[name] / pool_size:6.2f} ms a slice, {plain * pool_size / seconds[name]:.1f}×")
    print(f"  rank correlation with the whole-slice scores: {spearmanr(plain_scores, our_scores).statistic:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=["memory", "ugcs", "rua"], default=["memory", "ugcs", "rua"])
    parser.add_argument("--memory_cases", type=int, default=260)
    parser.add_argument("--rua_cases", type=int, default=12, help="how many to make up")
    parser.add_argument("--dataset_dir")
    parser.add_argument("--every", type=int, default=5)
    args = parser.parse_args()

    torch.manual_seed(0)
    keep_freed_memory()
    if "memory" in args.parts:  # first, because the peak is the whole process's
        memory(args.memory_cases)
    if "ugcs" in args.parts:
        core_set()
    if "rua" in args.parts:
        rua_rate(args.dataset_dir, args.rua_cases, args.every)


if __name__ == "__main__":
    main()
