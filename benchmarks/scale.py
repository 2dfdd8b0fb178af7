"""Ten times the usual job: is memory flat in the number of cases, and time linear?

python -m benchmarks.scale LABELLED_2MM --bundles source_unet,vista_tta,rugs_selection --counts 60,600
python -m benchmarks.scale --spacing 0.5 --counts 1
"""

import tempfile
from pathlib import Path

import fire

from benchmarks.__main__ import linked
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
            scans = linked(Path(dataset_dir or root / "phantoms"), root / str(count), count, labels=False)
            for bundle in [bundles] if isinstance(bundles, str) else bundles:
                output = root / f"{bundle}{count}"
                whole = runner(
                    BUNDLES / bundle / "configs/inference.yaml", dataset_dir=scans, output_dir=output, **settings
                )
                each, report = (
                    read_json(output / "run.json")["seconds"] / count,
                    (output / "report.html").stat().st_size,
                )
                sizes = f"peak {whole.peak_gb:.2f} GB, report {report / 1e6:.1f} MB"
                print(f"{bundle}, {count} cases: {each:.2f} s a case, {sizes}", flush=True)


if __name__ == "__main__":
    fire.Fire(main)
