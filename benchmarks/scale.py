"""Ten times the usual job: is memory flat in the number of cases, time linear, and one more case cheap?

python -m benchmarks.scale LABELLED_2MM --bundles source_unet,vista_tta,rugs_selection --counts 60,600
python -m benchmarks.scale --spacing 0.5 --counts 1
"""

import tempfile
from functools import partial
from pathlib import Path

import fire

from benchmarks.cohorts import linked
from benchmarks.timing import BUNDLES, runner
from custom_components.cases import write_phantoms
from custom_components.files import read_json


def main(
    dataset_dir: str | None = None,
    bundles: str | tuple[str, ...] = "vista_tta",
    counts: int | tuple[int, ...] = (60, 600),
    spacing: float = 2.0,
    **settings: str,
) -> None:
    """The cases of ``dataset_dir``, or else one phantom at ``spacing``, repeat. ``settings`` go to the bundles."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        if dataset_dir is None:
            write_phantoms(root / "phantoms", 1, spacing=spacing)
        for count in [counts] if isinstance(counts, int) else counts:
            scans = linked(Path(dataset_dir or root / "phantoms"), root / str(count), count + 1, labels=False)
            last = scans / f"case{count:03d}"
            for bundle in [bundles] if isinstance(bundles, str) else bundles:
                output, config = root / f"{bundle}{count}", BUNDLES / bundle / "configs/inference.yaml"
                run = partial(runner, config, dataset_dir=scans, output_dir=output, **settings)
                late = last.rename(root / "late")
                whole = run()
                each = read_json(output / "run.json")["seconds"] / count
                sizes = f"peak {whole.peak_gb:.2f} GB, report {(output / 'report.html').stat().st_size / 1e6:.1f} MB"
                late.rename(last)
                times = f"{each:.2f} s a case, {whole.seconds:.1f} s all told, {run().seconds:.1f} s for one more"
                print(f"{bundle}, {count} cases: {times}, {sizes}", flush=True)


if __name__ == "__main__":
    fire.Fire(main)
