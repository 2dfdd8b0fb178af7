"""Whole jobs, as users start them: through the runner and through MONAI Label."""

import shutil
from pathlib import Path

import torch

from benchmarks.timing import BUNDLES, Process, python, row, runner, seconds
from custom_components.bundling.pack import pack
from custom_components.cases import find_cases
from custom_components.files import read_json
from custom_components.runtime import precision

STOCK = Path(__file__).with_name("stock.yaml")
NAMES = ("source_unet", "vista_tta", "sfada_net", "rugs_selection")


def through_runner(scans: Path, scratch: Path) -> None:
    """A case from files to files, unadapted, without start-up. The stock pipeline gets its best number of workers.

    Our start-up is the whole command less its work on the cases and the report. The stock one's is a run with no case.
    """
    count, stock = len(find_cases(scans)), {"weights": BUNDLES / "source_unet/models/model.pt", "output_dir": scratch}
    (scratch / "empty").mkdir()
    idle = min(runner(STOCK, dataset_dir=scratch / "empty", num_workers=0, **stock).seconds for _ in range(2))
    plain = min(runner(STOCK, dataset_dir=scans, num_workers=n, **stock) for n in range(min(count, 2)))
    whole, work = _run("source_unet", scans, scratch)
    peaks = f"(peak {whole.peak_gb:.2f} GB, stock {plain.peak_gb:.2f} GB; {precision(torch.device('cpu'))})"
    row("runner: a case, files to files", work / count, (plain.seconds - idle) / count, "stock MONAI", peaks)
    row("runner: start-up and exit", whole.seconds - work, idle, "stock MONAI")
    row(f"runner: {count} cases, all told", whole.seconds, plain.seconds, "stock MONAI")


def one_by_one(scans: Path, scratch: Path) -> None:
    """Whole commands, start-up included: a first case, the same command again, and one more case."""
    first, *_, last = sorted(scans.iterdir())
    site, config = scratch / "site", BUNDLES / "source_unet/configs/inference.yaml"
    shutil.copytree(first, site / first.name, symlinks=True)
    stock = {"weights": BUNDLES / "source_unet/models/model.pt", "output_dir": scratch / "stock", "num_workers": 0}
    plain = runner(STOCK, dataset_dir=site, **stock).seconds
    floor = min(python("-c", "import os, monai.bundle; os._exit(0)").seconds for _ in range(2))

    def ours() -> float:
        return runner(config, dataset_dir=site, output_dir=scratch / "results", device="cpu").seconds

    row("runner: one case, all told", ours(), plain, "stock MONAI")
    row("runner: the same command again", ours(), floor, "importing MONAI")
    shutil.copytree(last, site / last.name, symlinks=True)
    row("runner: one more case", ours(), plain, "stock MONAI on that case alone")


def other_bundles(scans: Path, scratch: Path) -> None:
    for name in NAMES[1:]:
        whole, work = _run(name, scans, scratch)
        row(f"runner: {name}, a case", work / len(find_cases(scans)), note=f"(peak {whole.peak_gb:.2f} GB)")


def _run(name: str, scans: Path, scratch: Path) -> tuple[Process, float]:
    whole = runner(
        BUNDLES / name / "configs/inference.yaml", dataset_dir=scans, output_dir=scratch / name, device="cpu"
    )
    return whole, read_json(scratch / name / "run.json")["seconds"]


def through_label(scans: Path, scratch: Path) -> None:
    """A first click on a case, over HTTP, after one on another case to warm up."""
    from tests.label.server import stock_app

    (scratch / "studies").mkdir()
    cases = find_cases(scans)[:2]
    for source in (source for case in cases for source in case.images.values()):
        shutil.copy(source.path, scratch / "studies")
    pack(scratch / "apps/monaibundle/model")
    warm, timed = (f"{case.name}-t1c" for case in (cases[0], cases[-1]))
    with stock_app(scratch, "studies", *NAMES) as client:
        for name in NAMES:
            client.infer(name, warm, method="none") if name == "vista_tta" else client.infer(name, warm)
            row(f"MONAI Label: {name}", seconds(lambda name=name: client.infer(name, timed), 1))
