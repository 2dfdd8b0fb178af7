"""What `make demo` runs, with the shipped model, in a new process."""

import json
import re
import subprocess
import sys

import numpy as np

from tests.support import ROOT, masks, voxels


def test_the_demo_segments_its_phantoms(tmp_path):
    for name in ("bundles", "custom_components"):
        (tmp_path / name).symlink_to(ROOT / name)
    command = (ROOT / "Makefile").read_text().split("\ndemo: install\n")[1].splitlines()[0].split()[1:]
    assert " ".join(["python", *command]) in (ROOT / "README.md").read_text(encoding="utf-8")
    result = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    (output,) = (tmp_path / "outputs/vista_tta").iterdir()
    assert "generated phantoms" in result.stdout
    assert result.stdout.splitlines()[-1] == f"Results: {output}"
    assert re.search(r"2/2 \[.*<", result.stderr)
    assert len(masks(output)) == 2
    for name, mask in masks(output).items():
        case = name.removesuffix(".nii.gz")
        truth = voxels(output / "phantoms" / case / f"{case}-seg.nii.gz")
        assert set(np.unique(mask)) == {0, 1, 2, 3}
        assert (mask != truth).sum() < 0.5 * (truth > 0).sum()
    report = (output / "report.html").read_text(encoding="utf-8")
    assert all(text in report for text in ("generated phantoms", "Before adaptation", "Uncertainty", "HD95"))
    assert not re.search(r"(src=\"(?!data:)|href=\"(?!#|\./))", report)
    assert json.loads((output / "run.json").read_text())["format_version"] == 2
