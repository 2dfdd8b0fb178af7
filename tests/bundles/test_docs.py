"""The documented commands, word for word, on phantoms and with tiny models and schedules in the bundles' place."""

import itertools
import json
import math
import re
import runpy
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from custom_components.bundling import load_model
from custom_components.cases import find_cases, write_phantoms
from tests.support import BUNDLES, ROOT, table, voxels

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(BUNDLES.glob("*/docs/README.md"))]
#: `tests/label` and `tests/wheel` run the first kinds; the rest are other people's tools, or need the network.
NOT_HERE = re.compile(
    r"make |source |pip |monailabel |python -m (custom_components (label|review)|benchmarks)|ssh |hf |.*huggingface_hub"
)
SLOW = {"comparing.md": pytest.mark.slow}
SHORT = {"max_epochs": 1, "max_iterations": 1, "seeds": 1, "folds": 2, "slices_per_case": 2, "num_workers": 0}


def commands(page):
    for language, block in re.findall(
        r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    ):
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
        for overlay in ("paper", "cpu"):
            (train.parent / f"{overlay}.yaml").write_text(grid)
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
    for name in ("RETURNED_1", "RETURNED_2", "EXPORT"):  # `tests/dicom` has real exports
        (root / name).symlink_to("SCANS")
    return root


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=SLOW.get(page.name, ())) for page in PAGES if any(commands(page))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_a_pages_commands_run_in_order(page, workplace, tmp_path, monkeypatch):
    for path in workplace.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.setattr("custom_components.bundling.pack.SHIPPED", tmp_path / "bundles")
    for command in commands(page):
        if isinstance(command, str):
            exec(command, names := {})
            check_snippet(names)
            continue
        assert command[0] in ("python", "torchrun"), command  # test_distributed has real ranks
        module, *arguments = [word.replace("$PWD", str(tmp_path)) for word in command[command.index("-m") + 1 :]]
        options = {key[2:]: value for key, value in itertools.pairwise(arguments) if key.startswith("--")}
        before = stamps(tmp_path)
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        runpy.run_module(module, run_name="__main__")
        written = [path for path, stamp in stamps(tmp_path).items() if before.get(path) != stamp]
        CHECKS[arguments[0]](options, written)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def check_run(options, written):
    folder = min((path.parent for path in written if path.name == "run.json"), key=lambda path: len(path.parts))
    assert folder.name == Path(options.get("output_dir", folder)).name
    record = json.loads((folder / "run.json").read_bytes())
    assert (record["status"], record["problems"]) == ("finished", {})
    assert (folder / "report.html").read_text(encoding="utf-8").rstrip().endswith("</html>")
    bundle, (config, *overlays) = record["bundle"], re.findall(r"(\w+)\.(?:yaml|json)", options["config_file"])
    cases = {case.name: case for case in find_cases(options["dataset_dir"])}
    if config == "compare":
        assert all(0 <= float(row["dice"]) <= 100 for row in rows(folder / "comparison.csv"))
    elif config in ("train", "adapt"):
        assert all(math.isfinite(float(row["loss"])) for row in rows(folder / "curves.csv"))
        assert len(load_model(folder / "bundle").metadata["segmentation_model"]["history"]) > (config == "adapt")
    elif bundle == "scan_preparation":
        assert [case.name for case in find_cases(folder) if len(case.images) == 4 and case.label] == list(cases)
    elif config == "workflow" or bundle == "rugs_selection":
        assert {row["case"] for row in rows(next(folder.rglob("selection.csv")))} <= cases.keys()
    else:
        assert {row["case"] for row in rows(folder / "cases.csv") if row["status"] == "ok"} >= cases.keys()
        for name, case in cases.items():
            check_mask(voxels(folder / "masks" / f"{name}.nii.gz"), case, is_trained=bundle != "sfada_net")
        if "evaluate" in overlays:
            assert len(rows(folder / "metrics.csv")) == 3 * len(cases)


def rows(path):
    found = table(path)
    assert found, path
    return found


def check_mask(mask, case, is_trained=True):
    truth = voxels(case.label) > 0
    assert mask.shape == truth.shape
    assert set(np.unique(mask)) <= {0, 1, 2, 3}
    if is_trained:
        assert 2 * (truth & (mask > 0)).sum() > 0.3 * (truth.sum() + (mask > 0).sum())


def check_pack(options, written):
    archives = [path for path in written if path.suffix == ".zip"]
    assert {path.stem for path in archives} == (
        {options["name"]} if "name" in options else {path.name for path in BUNDLES.iterdir()}
    )
    for path in archives:
        with zipfile.ZipFile(path) as archive:
            assert f"{path.stem}/configs/metadata.json" in archive.namelist()


def check_download(options, written):
    assert load_model(Path(options["bundle_dir"], options["name"])).spatial_dims == 3


def check_summarise(options, written):
    assert [path.name for path in written] == ["source.pt"]
    assert load_model(options["bundle"]).summaries["fisher"].sum() > 0


def check_torchscript(options, written):
    check_network(torch.jit.load(options["filepath"]))


def check_onnx(options, written):
    graph = onnx.load(options["filepath"]).graph
    assert [side.dim_value for side in graph.input[0].type.tensor_type.shape.dim] == json.loads(options["input_shape"])
    assert any(node.op_type == "Conv" for node in graph.node)


def check_network(network):
    image = torch.randn(1, 4, 16, 16, 16)
    torch.testing.assert_close(network.eval()(image), load_model("bundles/source_unet").network(image))


def check_snippet(names):
    """What a snippet shows is in the last of these variables that it sets."""
    cases = find_cases("SCANS")
    match [name for name in ("network", "logits", "levels", "volumes") if name in names][-1]:
        case "volumes":
            assert names["volumes"].keys() == {case.name for case in cases}
            assert min(names["volumes"].values()) > 0
        case "levels":
            scan = names["scan"]
            check_mask(scan.geometry.to_file(scan.uncrop(names["levels"].numpy())), cases[-1])
        case "logits":
            assert names["logits"].shape == (1, 3, *names["image"].shape[2:])
            assert names["logits"].std() > 0
        case "network":
            check_network(names["network"])


CHECKS = {
    "run": check_run,
    "pack": check_pack,
    "download": check_download,
    "summarise": check_summarise,
    "ckpt_export": check_torchscript,
    "onnx_export": check_onnx,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
