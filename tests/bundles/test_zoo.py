"""What a model zoo asks of a bundle, and what a shared bundle must not hold."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile

import monai.bundle
import numpy as np
import pytest
import torch

from custom_components import __version__
from custom_components.bundling import load_model
from custom_components.bundling.pack import pack
from custom_components.errors import InputError
from custom_components.workflows.summarise import summarise
from tests.support import BUNDLES, ROOT, masks, run, weights

MODELS = ["source_unet", "vista_tta", "sfada_net", "rugs_selection"]


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    pack(folder := tmp_path_factory.mktemp("packed"))
    return folder


def without_this_package(folder, *arguments):
    """Python with the installed libraries, but not the ``.pth`` file that leads to the checkout."""
    libraries = [sysconfig.get_path("purelib")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(libraries)}
    return subprocess.run(
        [sys.executable, "-S", *map(str, arguments)], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("name", sorted(path.name for path in BUNDLES.iterdir()))
def test_the_metadata_has_what_its_schema_requires(packed, name):
    metadata = json.loads((packed / name / "configs/metadata.json").read_text())
    assert metadata["version"] == __version__ in metadata["changelog"]
    assert metadata["schema"].startswith("https://")
    required = {"monai_version", "pytorch_version", "numpy_version", "task", "description", "authors", "copyright"}
    assert required <= metadata.keys()
    assert not any("custom" in package or "tumour" in package for package in metadata["required_packages_version"])
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    unlisted = {re.match(r"[\w-]+", line)[0] for line in dependencies} - metadata["required_packages_version"].keys()
    assert unlisted == {"monai", "torch", "numpy", "flask", "waitress"}  # The last two serve the review page.
    fields = {"type", "format", "num_channels", "spatial_shape", "dtype", "value_range", "is_patch_data", "channel_def"}
    assert "image" in metadata["network_data_format"]["inputs"]
    assert "pred" in metadata["network_data_format"]["outputs"]
    assert all(fields <= tensor.keys() for side in metadata["network_data_format"].values() for tensor in side.values())


def test_a_pack_has_the_whole_package(packed):
    def files(root):
        found = (root / "custom_components").rglob("*.*")
        return {path.relative_to(root) for path in found if path.suffix not in (".pyc", ".typed")}

    assert files(packed / "source_unet") == files(ROOT)


@pytest.mark.parametrize("name", MODELS)
def test_the_zoos_rules(packed, phantoms, name):
    root = packed / name
    assert all((root / file).is_file() for file in ("LICENSE", "docs/README.md", "models/model.pt"))
    assert max(path.stat().st_size for path in root.rglob("*")) < 25e6

    for kind in ("inference", "train"):
        for config in root.glob(f"configs/{kind}.*"):
            workflow = monai.bundle.create_workflow(
                config_file=str(config), workflow_type=kind, dataset_dir=str(phantoms)
            )
            assert workflow.check_properties() == []
    files = {"meta_file": str(root / "configs/metadata.json"), "config_file": str(root / "configs/inference.json")}
    monai.bundle.verify_net_in_out("network_def", **files, device="cpu", n=2)
    kind = "train" if (root / "configs/train.json").exists() else "inference"
    network = monai.bundle.load(name, bundle_dir=packed, workflow_type=kind, device="cpu")
    torch.testing.assert_close(network.state_dict(), weights(BUNDLES / name), rtol=0, atol=0, check_dtype=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "shape"), [("source_unet", (1, 4, 32, 48, 32)), ("sfada_net", (1, 4, 32, 48))])
@pytest.mark.slow
def test_exports_give_the_networks_outputs(tmp_path, name, shape):
    root, image = BUNDLES / name, torch.randn(shape, generator=torch.manual_seed(0))
    files = {"config_file": str(root / "configs/inference.yaml"), "ckpt_file": str(root / "models/model.pt")}
    monai.bundle.ckpt_export("network_def", "model.ts", bundle_root=str(root), **files)
    monai.bundle.onnx_export("network_def", "model.onnx", input_shape=shape, use_trace=True, **files)
    with torch.no_grad():
        expected = load_model(root).network(image)
        torch.testing.assert_close(torch.jit.load("model.ts")(image), expected, atol=2e-3, rtol=0)
    session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")  # not built for every Python
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: image.numpy()})[0], expected, atol=2e-3)


@pytest.mark.filterwarnings("ignore:No hash value")
@pytest.mark.parametrize("name", [*MODELS, pytest.param("site_adaptation", marks=pytest.mark.slow), "scan_preparation"])
def test_each_zip_installs_and_runs_without_the_package(packed, phantoms, tmp_path, name):
    monai.bundle.download(name, url=(packed / f"{name}.zip").as_uri(), bundle_dir=tmp_path / "zoo", progress=False)
    config = tmp_path / "zoo" / name / "configs" / ("workflow.yaml" if name == "site_adaptation" else "inference.json")
    settings = ["--dataset_dir", phantoms / "phantom-010", "--output_dir", "out"]
    settings += ["--method", "norm"] if name == "vista_tta" else []  # the chain runs vista
    result = without_this_package(tmp_path, "-m", "monai.bundle", "run", "--config_file", config, *settings)
    assert result.returncode == 0, result.stderr
    assert any(
        mask.stat().st_size
        for mask in tmp_path.glob(f"out/**/phantom-010{'-t1c' * (name == 'scan_preparation')}.nii.gz")
    )


def test_the_package_really_is_absent_there(tmp_path):
    assert "ModuleNotFoundError" in without_this_package(tmp_path, "-c", "import custom_components.errors").stderr


def test_an_adapted_bundle_packs_with_its_stream_and_nothing_local(quick, phantoms, bundle_copy, tmp_path):
    config = bundle_copy / "configs/inference.yaml"
    config.write_text(config.read_text().replace("dataset_dir: null", f"dataset_dir: {phantoms}"))
    (bundle_copy / "configs/our_site.yaml").write_text("cohort#only: [phantom-010]")
    run(bundle_copy, source_bundle=quick["source_bundle"], output_dir="out")
    pack("shared", bundle="out/bundle", name="ours")
    with zipfile.ZipFile("shared/ours.zip") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    contents += [path.read_bytes() for path in (tmp_path / "out/bundle").rglob("*.*")]
    for secret in (b"phantom-010", str(tmp_path.parent).encode(), str(BUNDLES.parent).encode()):
        assert not any(secret in content for content in contents)

    for name, bundle in (("packed", "shared/ours"), ("plain", "out/bundle")):
        run(tmp_path / bundle, dataset_dir=phantoms, output_dir=name)
    torch.testing.assert_close(weights(tmp_path / "packed/bundle"), weights(tmp_path / "plain/bundle"), rtol=0, atol=0)
    assert len(masks(tmp_path / "packed")) == 3


def test_packing_replaces_nothing_unasked(trained, tmp_path):
    pack("shared", trained / "bundle")
    pack("shared", trained / "bundle")
    with pytest.raises(InputError, match="--overwrite true"):
        pack("shared", BUNDLES / "source_unet")
    pack("shared", BUNDLES / "source_unet", overwrite=True)
    (tmp_path / "shared/source_unet/notes.txt").write_text("mine")
    shutil.copytree(trained / "bundle", "mine/source_unet")
    for folder, message in (("shared", "no part of this pack"), ("mine", "not an earlier pack")):
        with pytest.raises(InputError, match=message):
            pack(folder, trained / "bundle", overwrite=True)


def test_a_renamed_bundle_without_a_network_packs(tmp_path):
    metadata = shutil.copytree(BUNDLES / "scan_preparation", tmp_path / "copy") / "configs/metadata.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"name": "ours"}))
    pack("shared", "copy")
    assert (tmp_path / "shared/ours/configs/inference.json").is_file()


def test_summaries_can_be_added_to_a_bundle(quick, phantoms, tmp_path):
    bundle = shutil.copytree(quick["source_bundle"], tmp_path / "older", ignore=shutil.ignore_patterns("state"))
    with pytest.raises(SystemExit, match="summarise"):
        run("vista_tta", **quick | {"source_bundle": bundle}, method="eata")
    summarise(bundle, phantoms, device="cpu")
    run("vista_tta", **quick | {"source_bundle": bundle}, method="eata")
    assert load_model(tmp_path / "out/bundle").summaries["fisher"].sum() > 0
