"""The documented commands, word for word, on phantoms and with tiny models and schedules in the bundles' place."""

import re
import runpy
import shlex
import shutil
import sys

import pytest

from custom_components.bundling import load_model
from custom_components.cases import write_phantoms
from tests.support import BUNDLES, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(BUNDLES.glob("*/docs/README.md"))]
#: `tests/label` and `tests/wheel` run the first kinds; the rest are other people's tools, or need the network.
NOT_HERE = re.compile(
    r"make |source |pip |monailabel |python -m (custom_components label|benchmarks)|hf |.*huggingface_hub"
)
SHORT = {"max_epochs": 1, "max_iterations": 1, "seeds": 1, "folds": 2, "slices_per_case": 2, "num_workers": 0}


def commands(page):
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if language == "python":
            yield block
        elif not language:
            lines = block.replace("\\\n", " ").splitlines()
            yield from (shlex.split(line, comments=True) for line in lines if line and not NOT_HERE.match(line))


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, trained, slice_model):
    root = tmp_path_factory.mktemp("workplace")
    shutil.copytree(BUNDLES, root / "bundles")
    for names, source in (
        (("source_unet", "vista_tta"), trained / "bundle"),
        (("sfada_net", "rugs_selection"), slice_model),
    ):
        model = load_model(source)
        for name in names:
            model.write_description(root / "bundles" / name, BUNDLES / name, "A stand-in.")
            for folder in ("models", "state"):
                shutil.copytree(source / folder, root / "bundles" / name / folder, dirs_exist_ok=True)
        grid = f"spacing: {model.grid.spacing}\nsize: {model.grid.size}\n".replace("None", "null")
        train = root / "bundles" / names[0] / "configs/train.yaml"
        train.write_text(re.sub(r"^spacing:.*\nsize:.*\n", grid, train.read_text(), flags=re.MULTILINE))
        (train.parent / "paper.yaml").write_text(grid)
    for config in root.glob("bundles/*/configs/*.yaml"):
        text = re.sub(
            rf"^({'|'.join(SHORT)}): \d+",
            lambda key: f"{key[1]}: {SHORT[key[1]]}",
            config.read_text(),
            flags=re.MULTILINE,
        )
        config.write_text(text)
    for seed, (name, count) in enumerate({"SCANS": 2, "NEW_SCANS": 1, "LABELLED": 4, "TRAIN": 2, "VAL": 1}.items()):
        write_phantoms(root / name, count, 10 * seed, spacing=6)
    for name in ("RETURNED_1", "RETURNED_2"):
        (root / name).symlink_to("SCANS")
    return root


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands(page))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_a_pages_commands_run_in_order(page, workplace, tmp_path, monkeypatch):
    for path in workplace.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.setattr("custom_components.bundling.pack.SHIPPED", tmp_path / "bundles")
    for command in commands(page):
        before = {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}
        if isinstance(command, str):
            assert exec(command, names := {}) is None
            assert any(name in names for name in ("logits", "levels", "network"))
            continue
        assert command[0] in ("python", "torchrun"), command  # test_distributed has real ranks
        module, *arguments = [word.replace("$PWD", str(tmp_path)) for word in command[command.index("-m") + 1 :]]
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        runpy.run_module(module, run_name="__main__")
        assert {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")} != before, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
