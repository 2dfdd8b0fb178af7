"""Installing into a new environment, away from the checkout."""

import subprocess
import sys

from tests.support import BUNDLES, ROOT, masks


def test_the_wheel_and_a_git_url_each_pack_and_segment(tmp_path):
    def python(*arguments, program=tmp_path / "venv/bin/python"):
        result = subprocess.run([program, "-m", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    python("pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT, program=sys.executable)
    python("venv", "venv", program=sys.executable)
    torch = next(line for line in (ROOT / "requirements.txt").read_text().splitlines() if line.startswith("torch=="))
    for name, source in (("wheel", *tmp_path.glob("dist/*.whl")), ("git", f"git+{ROOT.as_uri()}")):
        python("pip", "install", torch, source)
        python("custom_components", "pack", "--output_dir", name)
        assert len(list(tmp_path.glob(f"{name}/*.zip"))) == len(list(BUNDLES.iterdir()))
        assert list(tmp_path.glob("venv/lib/*/site-packages/custom_components/review/page/index.html"))
        for file in ("vista_tta/models/model.pt", "sfada_net/state/source.pt"):
            assert (tmp_path / name / file).read_bytes() == (BUNDLES / file).read_bytes()
        config = f"{name}/vista_tta/configs/inference.yaml"
        python("monai.bundle", "run", "--config_file", config, "--output_dir", f"{name}_out", "--method", "norm")
        assert [mask.max() for mask in masks(tmp_path / f"{name}_out").values()] == [3] * 2
        python("pip", "uninstall", "--yes", "brain-tumour-adaptation")
