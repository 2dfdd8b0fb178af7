"""What `make demo` runs, with the shipped model, in a new process."""

import subprocess
import sys
from statistics import fmean

from tests.support import ROOT, masks, voxels


def test_the_demo_segments_its_phantoms(tmp_path):
    recipe = (ROOT / "Makefile").read_text().split("\ndemo: install\n")[1].splitlines()[0]
    command = [sys.executable, *recipe.split()[1:], "--output_dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    overlaps = []
    for name, mask in masks(tmp_path).items():
        truth = voxels(next(tmp_path.glob(f"phantoms/**/{name.removesuffix('.nii.gz')}-seg.nii.gz"))) > 0
        overlaps.append(2 * (truth & (mask > 0)).sum() / (truth.sum() + (mask > 0).sum()))
        assert name.removesuffix(".nii.gz") in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert fmean(overlaps) > 0.75
