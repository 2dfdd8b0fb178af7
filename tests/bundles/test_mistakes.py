"""A mistake gives the right result or one line that names it: never a silent run, never random weights."""

import json
import runpy
import shutil
import subprocess
import sys

import filelock
import pytest
import torch
import yaml

from custom_components.bundling import Cohort, load_model
from custom_components.errors import InputError
from custom_components.models.configs import stock_configs
from custom_components.workflows import segment_site
from tests.support import BUNDLES, ROOT, config_files, masks, run, small_unet, weights, write_case


def refusal(bundle="vista_tta", *configs, **overrides):
    with pytest.raises(SystemExit) as stop:
        run(bundle, *configs, **overrides)
    assert stop.value.code.startswith("error: ")
    assert "\n" not in stop.value.code
    return stop.value.code


def test_a_mistyped_key_on_the_command_line():
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", *config_files("vista_tta")]
    result = subprocess.run([*command, "--datset_dir", "scans"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == "error: this config has no key datset_dir; did you mean dataset_dir?"
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_epochs": 3}, "no key max_epochs"),
        ({"sequence_ordr": ["T1"]}, "did you mean sequence_order"),
        ({"datset_dir": "scans/my_target_site"}, "did you mean dataset_dir"),
        ({"postprocesing": {"_target_": "Compose"}}, "did you mean postprocessing"),
        ({"inferer#stpes": 3}, "stpes"),
        ({"dataset#transfrm": None, "dataset#size": 3}, "size"),
        ({"method": "tnet"}, "choose from"),
        ({"method": "none", "steps": 3}, "steps"),
        ({"episodic": "flase"}, "episodic is 'flase'; it must be true or false"),
        ({"steps": 1.5}, "whole number"),
        ({"seed": "abc"}, "seed"),
        ({"device": "cuda:99"}, "device"),
        ({"device": "gpu"}, "device"),
        ({"output_scheme": "brats"}, "output_scheme"),
        ({"label_scheme": 2021}, "label_scheme"),
        ({"output_dir": 202401}, "./"),
        ({"dataset_dir": "absent"}, "not a folder"),
        ({"dataset_dir": "."}, "no case found"),
        ({"source_bundle": "absent"}, "not a bundle folder"),
    ],
)
def test_a_bad_setting_writes_nothing(quick, tmp_path, overrides, message):
    assert message in refusal(**quick | overrides)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["False", "no", 0])
def test_false_as_text_is_false(quick, tmp_path, text):
    paper = quick | {"method": "vista_paper", "steps": 1}
    run("vista_tta", **paper | {"output_dir": "flag", "lfccs": False})
    run("vista_tta", **paper | {"lfccs": text, "episodic": text, "learning_rate": "1e-4"})
    torch.testing.assert_close(weights(tmp_path / "out/bundle"), weights(tmp_path / "flag/bundle"), rtol=0, atol=0)
    assert "from other weights or settings" in refusal(**quick, overwrite=text)


class Unsafe:
    def __reduce__(self):
        return print, ("code ran",)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "are missing"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:50_000]), "damaged"),
        (lambda path: torch.save(Unsafe(), path), "more than plain weights"),
        (lambda path: torch.save({}, path), "another network"),
        (lambda path: torch.save(small_unet().state_dict(), path), "another network"),
        (
            lambda path: torch.save({k: v * torch.nan for k, v in torch.load(path, weights_only=True).items()}, path),
            "NaN",
        ),
    ],
)
def test_bad_weights(bundle_copy, phantoms, spoil, message):
    spoil(bundle_copy / "models/model.pt")
    assert message in refusal(bundle_copy, dataset_dir=phantoms)
    assert message in refusal(source_bundle=bundle_copy, dataset_dir=phantoms)


def test_an_override_of_the_network_must_fit_the_weights(phantoms):
    assert "another network" in refusal(dataset_dir=phantoms, **{"network_def#res_block": False})
    assert "num_res_units" in refusal(dataset_dir=phantoms, **{"network_def#num_res_units": 1})


def test_wrapped_data_parallel_weights_load(quick, trained, tmp_path):
    wrapped = shutil.copytree(trained / "bundle", tmp_path / "wrapped")
    state = {f"module.{name}": value for name, value in weights(wrapped).items()}
    torch.save({"epoch": 3, "model_state_dict": state}, wrapped / "models/model.pt")
    run("source_unet", **quick)
    run("source_unet", **quick | {"source_bundle": wrapped, "output_dir": "other"})
    torch.testing.assert_close(masks(tmp_path / "out"), masks(tmp_path / "other"))


def test_evaluation_without_labels(quick, tmp_path):
    data = write_case(tmp_path / "data", scheme=None)
    assert "needs labels" in refusal("source_unet", "inference", "evaluate", **quick | {"dataset_dir": data})


def test_the_default_folder_follows_the_place_and_the_settings_but_not_the_cases(quick, phantoms, tmp_path):
    del quick["output_dir"]
    quick["dataset_dir"] = data = shutil.copytree(phantoms, tmp_path / "data")
    run("source_unet", **quick)
    write_case(data / "later")
    run("source_unet", **quick)
    (first,) = (tmp_path / "outputs/source_unet").iterdir()
    assert len(masks(first)) == 4
    run("source_unet", **quick, output_scheme="brats2021")
    run("source_unet", **quick | {"dataset_dir": phantoms})
    assert len(list(first.parent.iterdir())) == 3


@pytest.mark.parametrize("name", ["res #2", "./res#2", "res::2", "2024_01", "a,b", "1e3"])
def test_a_folders_name_is_taken_as_typed(quick, tmp_path, monkeypatch, name):
    settings = [f"--{key}={quick[key]}" for key in ("source_bundle", "dataset_dir")]
    arguments = ["run", "--config_file", *config_files("source_unet"), *settings, "--output_dir", name]
    monkeypatch.setattr(sys, "argv", ["monai.bundle", *arguments])
    runpy.run_module("monai.bundle", run_name="__main__")
    assert [path.name for path in tmp_path.iterdir()] == [name.removeprefix("./")]


def test_an_existing_folder_with_two_colons_is_found(quick, phantoms, tmp_path):
    run("source_unet", **quick | {"dataset_dir": shutil.copytree(phantoms, tmp_path / "scans::1")})
    assert len(masks(tmp_path / "out")) == 3


def test_python_callers_settings_are_not_ignored(phantoms):
    with pytest.raises(InputError, match="output_scheme"):
        segment_site(load_model(BUNDLES / "source_unet"), Cohort(phantoms), "out", output_scheme="brats2021")


@pytest.mark.parametrize(
    "written",
    [
        "network_def:  # ours\n  _target_: Old\n\n# between\n  filters: [1,\n    2]\n",
        "network_def: {_target_: Old}  # ours\n",
        '"network_def" :\r\n    _target_: Old\r\n    filters:\r\n    - 1\r\n',
    ],
)
def test_a_saved_config_has_the_models_network_and_no_place_however_it_was_written(tmp_path, written):
    (tmp_path / "configs").mkdir()
    text = f"dataset_dir: >\n  /ward/scans\n# output_dir: /ward\nbundle_root: /ward\n{written}# the seed\nseed: 3\n"
    (tmp_path / "configs/inference.yaml").write_text(text)
    saved = stock_configs(tmp_path, {"_target_": "New"})["inference.yaml"]
    assert yaml.safe_load(saved) == {
        "dataset_dir": None,
        "bundle_root": {"_target_": "custom_components.bundling.bundle_root"},
        "network_def": {"_target_": "New"},
        "seed": 3,
    }
    assert "# the seed" in saved
    assert "ward" not in saved


def test_overwrite_replaces_results_and_nothing_else(quick, phantoms, tmp_path):
    run("vista_tta", **quick)
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "choose from" in refusal(**quick, method="tnet", overwrite=True)
    assert "own model" in refusal(**quick | {"source_bundle": "out/bundle", "overwrite": True})
    assert len(masks(tmp_path / "out")) == 3
    run("source_unet", **quick | {"dataset_dir": phantoms / "phantom-011", "overwrite": "true"})
    assert list(masks(tmp_path / "out")) == ["phantom-011.nii.gz"]
    assert json.loads((tmp_path / "out/run.json").read_text())["bundle"] == "source_unet"
    assert not (tmp_path / "out/bundle").exists()
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_a_users_own_masks_folder_is_never_removed(quick, tmp_path):
    write_case(tmp_path / "out/masks")
    assert "which no run wrote" in refusal(**quick, overwrite=True)
    assert len(masks(tmp_path / "out")) == 5


def test_two_runs_cannot_share_a_folder(quick, tmp_path):
    with filelock.FileLock(tmp_path / "out/.run.lock"):
        assert "another run" in refusal(**quick)


def test_outputs_inside_the_data_are_not_inputs(quick, tmp_path):
    write_case(tmp_path / "data", "t1 study-{}.nii.gz")
    for folder in ("data/first", "data", "data/second"):
        run("source_unet", **quick | {"dataset_dir": "data", "output_dir": folder})
        assert list(masks(tmp_path / folder)) == ["t1 study.nii.gz"]
