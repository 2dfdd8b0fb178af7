"""A long stream with changes of site: is adaptation ever behind no adaptation on 20 cases in a row?

The labelled cases are drawn again and again, each time under the current simulated site. Dice is on the network's grid.

    python -m benchmarks.long_stream LABELLED
"""

import resource
from pathlib import Path

import fire
import numpy as np

from custom_components.bundling import load_model
from custom_components.cases import find_cases
from custom_components.metrics import dice
from custom_components.regions import activate, to_levels, to_regions
from custom_components.transforms import LoadCased, SimulateSited, ToExampled, ToNetworkGridd
from custom_components.tta import create_adapter

SITES = (None, "low_field", "thick", "biased", None, "noisy", "moving", "low_field")
WINDOW = 20


def main(dataset_dir: str, method: str = "vista", cases: int = 200, seed: int = 0) -> None:
    model = load_model(Path(__file__).parents[1] / "bundles" / "vista_tta")
    adapter = create_adapter(method, model.voxel_mm, seed=seed)
    scans = [LoadCased()({"case": case}) for case in find_cases(dataset_dir)]
    rng, gains, restarts = np.random.default_rng(seed), [], []
    for number in range(cases):
        site = SimulateSited(SITES[number * len(SITES) // cases], seed * cases + number)
        example = ToExampled()(ToNetworkGridd(model.grid)(site(scans[rng.integers(len(scans))])))
        prediction, truth = adapter.predict(example["image"][None], model.network), to_regions(example["label"][None])
        after, before = (dice(to_regions(to_levels(activate(logits))), truth).mean() for logits in prediction[:2])
        gains.append(100 * float(after - before))
        restarts += [number] * ("afresh" in prediction.note)
    windows = np.convolve(gains, np.ones(WINDOW) / WINDOW, mode="valid")
    by_site = [
        f"{site} {part.mean():+.1f}" for site, part in zip(SITES, np.array_split(gains, len(SITES)), strict=True)
    ]
    print(f"{method}: mean gain {np.mean(gains):+.2f}, worst case {min(gains):+.1f}; by site: {', '.join(by_site)}")
    print(f"worst run of {WINDOW}: {windows.min():+.2f}; behind on {(windows < 0).sum()} of {len(windows)} runs")
    print(f"site changes every {cases // len(SITES)} cases; started afresh at {restarts}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    fire.Fire(main)
