"""The cost of test-time adaptation at paper size, through MONAI's runner, from files to files.

Beside it stands one forward pass of the stock paper-size U-Net on 4 × 160 × 192 × 160, in a fresh process with default
settings. The weights are random, which does not change the work.

    python -m benchmarks.vista --methods vista_paper,vista,none --cases 2
"""

import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import fire
import torch
from monai.bundle import ConfigParser

from benchmarks.timing import BUNDLES, runner
from custom_components.bundling import Model, load_model
from custom_components.cases import write_phantoms
from custom_components.models.model import DECLARATION
from custom_components.tables import read_table

PAPER = ConfigParser.load_config_files([BUNDLES / f"source_unet/configs/{name}.yaml" for name in ("train", "paper")])


def paper_network() -> torch.nn.Module:
    torch.manual_seed(0)
    return ConfigParser(PAPER).get_parsed_content("network_def").eval()


@torch.no_grad()
def forward_seconds(device: str) -> float:
    """The median of five passes, after one to warm up."""
    network, image = paper_network().to(device), torch.randn(1, 4, *PAPER["size"], device=device)
    times = []
    for _ in range(6):
        start = time.perf_counter()
        network(image).sum().item()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def run_case_seconds(folder: Path, method: str, device: str) -> tuple[list[float], float]:
    """Each case's seconds, and the process's peak memory in GB."""
    places = {"source_bundle": folder / "bundle", "dataset_dir": folder / "data", "output_dir": folder / method}
    whole = runner(BUNDLES / "vista_tta/configs/inference.yaml", method=method, device=device, **places)
    return [float(row["seconds"]) for _, row in read_table(folder / method / "cases.csv", ["case"])], whole.peak_gb


def main(
    methods: tuple[str, ...] | str = ("vista_paper", "vista", "none"), cases: int = 2, device: str = "cpu"
) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        unit = pool.apply(forward_seconds, (device,))
    print(f"One pass takes {unit:.3f} s on {device} with {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as name:
        folder, metadata = Path(name), load_model(BUNDLES / "vista_tta").metadata
        metadata[DECLARATION] |= {"size": PAPER["size"], "spacing": PAPER["spacing"]}
        model = Model(paper_network(), PAPER["network_def"], metadata)
        model.save(folder / "bundle", BUNDLES / "vista_tta", "Random weights.")
        write_phantoms(folder / "data", cases, spacing=1)
        for label in folder.glob("data/*/*-seg.nii.gz"):
            label.unlink()
        for method in [methods] if isinstance(methods, str) else methods:
            seconds, memory = run_case_seconds(folder, method, device)
            mean = statistics.fmean(seconds)
            print(
                f"{method:12} {mean:6.2f} s a case, as {mean / unit:5.1f} passes, peak {memory:.2f} GB; each: {seconds}"
            )


if __name__ == "__main__":
    fire.Fire(main)
