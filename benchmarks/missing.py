"""Mean Dice with each sequence left out.

python -m benchmarks.missing LABELLED
"""

import tempfile
from pathlib import Path
from statistics import fmean

import fire

from benchmarks.timing import BUNDLES
from custom_components.cases import find_cases
from custom_components.regions import REGIONS, SEQUENCES
from custom_components.tables import read_table, write_table
from custom_components.workflows.stages import run_stage


def main(dataset_dir: str, bundles: tuple[str, ...] = ("source_unet", "sfada_net")) -> None:
    cases = find_cases(dataset_dir)
    rows = [{"label": case.label} | {name: image.path for name, image in case.images.items()} for case in cases]
    with tempfile.TemporaryDirectory() as name:
        for bundle, absent in ((bundle, absent) for bundle in bundles for absent in SEQUENCES):
            write_table(listing := Path(name, "cases.csv"), [*{*SEQUENCES} - {absent}, "label"], rows)
            settings = {"dataset_dir": listing, "allow_missing": True, "output_dir": Path(name, bundle, absent)}
            folder = run_stage(BUNDLES / bundle, ["inference", "evaluate"], settings).path
            scores = [row for _, row in read_table(folder / "metrics.csv", ["case"])]
            means = {key: 100 * fmean(float(row["dice"]) for row in scores if row["region"] == key) for key in REGIONS}
            by_region = ", ".join(f"{key} {mean:.1f}" for key, mean in means.items())
            print(f"{bundle} without {absent}: {fmean(means.values()):.1f} ({by_region})", flush=True)


if __name__ == "__main__":
    fire.Fire(main)
