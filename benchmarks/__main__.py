"""Time every feature through every interface, each beside its plain MONAI equivalent or its floor.

    python -m benchmarks
    python -m benchmarks --large LABELLED_1MM --parts runner,case

Without folders it makes phantoms. The part `label` needs MONAI Label's environment, and `nnunet` needs
nnU-Net's in NNUNET_VENV.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import fire
import torch

from benchmarks import interfaces, learning, stages
from benchmarks.cohorts import linked
from custom_components.cases import write_phantoms


def script(*arguments: str) -> Callable[[Path, Path], object]:
    """A part that is a command of its own. ``SCANS`` stands for the cohort."""
    return lambda scans, _: subprocess.run(
        [sys.executable, "-m", *(str(scans) if word == "SCANS" else word for word in arguments)], check=True
    )


#: Each part, whether it reads labels, and the sizes on which it differs.
PARTS = {
    "runner": (interfaces.through_runner, False, ("large",)),
    "one": (interfaces.one_by_one, False, ("large",)),
    "bundles": (interfaces.other_bundles, False, ("large",)),
    "case": (stages.one_case, True, ("large",)),
    "selection": (stages.selection, False, ("small", "large")),
    "adapters": (stages.adapters, False, ("small",)),
    "training": (stages.training, True, ("training",)),
    "learning": (learning.learning, True, ("large",)),
    "scale": (script("benchmarks.scale", "SCANS", "--bundles=source_unet", "--counts=12,120"), False, ("large",)),
    "preparation": (script("benchmarks.preparation", "--counts=1,10"), False, ("small",)),
    "review": (script("benchmarks.review", "SCANS"), False, ("large",)),
    "nnunet": (script("benchmarks.nnunet", "speed", "--scans", "SCANS"), False, ("large",)),
    "label": (interfaces.through_label, False, ("small", "large")),
}


def main(
    small: str | None = None, large: str | None = None, cases: int = 12, parts: str | tuple[str, ...] = ()
) -> None:
    """``small`` gives the one 2 mm case, and ``large`` the cohort of ``cases`` at full resolution."""
    needs = {"label": importlib.util.find_spec("monailabel"), "nnunet": os.environ.get("NNUNET_VENV")}
    available = [part for part in PARTS if needs.get(part, True)]
    with tempfile.TemporaryDirectory() as name:
        root, sources = Path(name), {}
        for size, given, spacing in (("small", small, 2), ("large", large, 1)):
            sources[size] = Path(given or root / size)
            if not given:
                write_phantoms(sources[size], 3, spacing=spacing)
        cohorts = {"small": ("small", 1), "large": ("large", cases), "training": ("small", 20)}
        print(f"{torch.get_num_threads()} threads; ours, the reference, and how many times as fast ours is")
        for part in [parts] if isinstance(parts, str) else parts or available:
            measure, labels, sizes = PARTS[part]
            for size in sizes:
                print(f"\n{part}, {size}", flush=True)
                (scratch := root / f"{part}-{size}").mkdir()
                measure(linked(sources[cohorts[size][0]], scratch / "scans", cohorts[size][1], labels), scratch)


if __name__ == "__main__":
    fire.Fire(main)
