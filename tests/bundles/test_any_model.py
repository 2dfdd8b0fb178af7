"""nnU-Net folders and ensembles through the bundles."""

import json
import shutil

import numpy as np
import pytest
import torch

from custom_components.bundling import load_model
from custom_components.cases import find_cases, read_scan, write_phantoms
from custom_components.training.patch_tuner import PatchTuner
from tests.models.results import write_results
from tests.support import assert_same_results, chosen, interrupt_after, masks, mean_dice, run, voxels


@pytest.fixture
def models(tmp_path, trained):
    shutil.copytree(trained / "bundle", tmp_path / "ours")
    write_results(tmp_path / "nnunet", folds=(0, 1))
    write_phantoms(tmp_path / "data", 2, seed=10, spacing=5)
    return ["nnunet", "ours"]


def test_an_ensemble_is_the_mean_of_its_models(models, tmp_path):
    for name, source in {"one": "nnunet", "twice": "nnunet, nnunet", "both": models}.items():
        run("source_unet", source_bundle=source, dataset_dir="data", output_dir=name, remove_specks=False)
    np.testing.assert_equal(masks(tmp_path / "one"), masks(tmp_path / "twice"))

    case = find_cases("data")[0]
    scan, whole = read_scan(case), []
    for model in map(load_model, models):
        image, placement = model.grid(scan)
        whole.append(placement.probabilities(model.inferer()(image[None], model.network))[0])
    wanted = scan.uncrop(((torch.stack(whole).mean(dim=0) > 0.5).any(dim=0) & scan.brain).numpy())
    assert wanted.any()
    np.testing.assert_equal(masks(tmp_path / "both")[f"{case.name}.nii.gz"] > 0, wanted)


def test_an_ensemble_has_no_2d_model(models, slice_model):
    with pytest.raises(SystemExit, match="holds a 2-D model"):
        run("rugs_selection", source_bundle=["nnunet", str(slice_model)], dataset_dir="data", output_dir="out")


@pytest.mark.parametrize("kind", ["nnunet", "ensemble"])
def test_the_chain_runs_and_keeps_the_format(models, tmp_path, kind):
    source = models if kind == "ensemble" else "nnunet"
    settings = {"dataset_dir": "data", "annotations_dir": "data", "output_dir": "out", "nnunet_mirroring": False}
    run("site_adaptation", "workflow", volume_bundle=source, max_iterations=2, **settings, **{"chain#vista#steps": 2})
    assert len(chosen(tmp_path / "out/selection")) == 2
    for case in find_cases("data"):
        mask, truth = masks(tmp_path / "out/final")[f"{case.name}.nii.gz"] > 0, voxels(case.label) > 0
        assert (mask != truth).sum() < 0.6 * truth.sum()
    before = load_model(source)
    for stage in ("vista", "adaptation"):
        after = load_model(tmp_path / "out" / stage / "bundle")
        assert [type(one) for one in after.members] == [type(one) for one in before.members]
        assert json.loads((tmp_path / "out" / stage / "run.json").read_text())["status"] == "finished"
        old, new = before.members[0].network.state_dict(), after.members[0].network.state_dict()
        for fold in "01":
            assert any(not torch.equal(old[name], new[name]) for name in old if name.startswith(f"network.{fold}."))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["vista", "tent"])
def test_an_ensemble_resumes_and_continues(models, tmp_path, monkeypatch, method):
    settings = {"source_bundle": models, "dataset_dir": "data", "method": method, "steps": 2}
    run("vista_tta", "inference", "evaluate", **settings, output_dir="whole")
    assert mean_dice(tmp_path / "whole") > 0.5
    interrupt_after(monkeypatch, *((PatchTuner, "_loss", 3) if method == "vista" else (torch.optim.Adam, "step", 3)))
    with pytest.raises(SystemExit, match="interrupted"):
        run("vista_tta", "inference", "evaluate", **settings, output_dir="resumed")
    run("vista_tta", "inference", "evaluate", **settings, output_dir="resumed")
    assert_same_results(tmp_path / "whole", tmp_path / "resumed")

    run("vista_tta", **settings | {"source_bundle": "whole/bundle"}, output_dir="next")
    states = load_model("next/bundle").stream_state(method)["members"]
    assert [state["cases_learnt" if method == "vista" else "cases_seen"] for state in states] == [4, 4]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rugs", "coreset", "ugtst"])
def test_selectors_get_their_features(models, tmp_path, method):
    for name, source in {"one": "nnunet", "both": models}.items():
        run("rugs_selection", source_bundle=source, dataset_dir="data", output_dir=name, method=method, budget=3)
        assert len(set(chosen(tmp_path / name))) == 3
