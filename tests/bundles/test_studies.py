import json

import numpy as np
import pytest
import yaml

from custom_components.cases import write_phantoms
from custom_components.selection import SELECTORS
from custom_components.studies.methods import expand_methods
from custom_components.training.methods import COMPARISON_METHODS
from custom_components.tta import METHODS
from tests.support import BUNDLES, chosen, mean_dice, run, table, voxels, weights


def presets(bundle):
    return yaml.safe_load((BUNDLES / bundle / "configs/compare.yaml").read_text())["presets"]


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    write_phantoms(folder := tmp_path_factory.mktemp("four"), 4, spacing=6)
    return folder


def test_the_stream_study_equals_single_runs_and_keeps_its_trials(trained, phantoms, tmp_path):
    settings = {"dataset_dir": phantoms, "source_bundle": trained / "bundle"}
    run("vista_tta", "compare", **settings, methods="none", seeds=2, output_dir="out")
    kept = (trial := tmp_path / "out/trials/none_seed1_fold0of1/run.json").stat().st_mtime_ns
    methods = {"none": None, "no UGPS": {"method": "vista_paper", "ugps": False, "steps": 1}}
    run("vista_tta", "compare", **settings, methods=methods, seeds=2, output_dir="out")
    run("source_unet", "inference", "evaluate", **settings, output_dir="single")
    none, ablated = table(tmp_path / "out/comparison.csv")
    assert float(none["dice"]) == pytest.approx(mean_dice(tmp_path / "single"), abs=1e-4)
    assert float(ablated["gain"]) == pytest.approx(float(ablated["dice"]) - float(none["dice"]), abs=2e-4)
    assert trial.stat().st_mtime_ns == kept


@pytest.mark.parametrize("preset", presets("vista_tta"))
def test_the_stream_presets(trained, phantoms, tmp_path, preset):
    settings = {"dataset_dir": phantoms / "phantom-010", "source_bundle": trained / "bundle", "seeds": 1}
    run("vista_tta", "compare", **settings, methods=preset, output_dir="out")
    rows = table(tmp_path / f"out/tables/{preset}.csv")
    assert [row["method"] for row in rows] == list(presets("vista_tta")[preset])
    assert all(0 < float(row["dice"]) == float(row["dice_present"]) for row in rows)


def test_the_presets_cover_every_method():
    assert set(presets("vista_tta")["table1"]) == set(METHODS)
    annotation = presets("site_adaptation")
    assert {*annotation["table2"], *annotation["table8"]} >= {*SELECTORS, *COMPARISON_METHODS}


@pytest.mark.slow
def test_the_annotation_study_scores_only_unseen_cases(four, slice_model, tmp_path):
    methods = {"source_only": {}, "pseudo_labels": {}, "target_only": {}, "full": {}}
    methods["rugs"] = {"budget": 2, "sweep": {"selection#selector#alpha": [0.25]}}
    settings = {"dataset_dir": four, "slice_bundle": slice_model, "folds": 2, "max_iterations": 1, "max_epochs": 1}
    run("site_adaptation", "compare", **settings, methods=methods, output_dir="out")
    rows, scores = table(tmp_path / "out/comparison.csv"), table(tmp_path / "out/scores.csv")
    assert [(row["method"], row["cases"]) for row in rows] == [(name, "4") for name in expand_methods(methods)]
    for fold in "01":
        annotated = {case for case, _ in chosen(tmp_path / f"out/trials/full_seed0_fold{fold}of2/selection")}
        tested = {row["case"] for row in scores if row["fold"] == fold}
        assert not annotated & tested
        assert len(annotated | tested) == 4

    def record(pattern):
        return json.loads(next(tmp_path.glob(f"out/trials/{pattern}/run.json")).read_text())

    assert record("rugs_alpha*/selection")["components"]["selector"]["alpha"] == 0.25
    assert not record("pseudo_labels*/adaptation")["annotations"]["simulated"]
    fresh = record("target_only*/training")
    assert (fresh["data"]["cases"], fresh["model"]["history"], fresh["model"]["network_def"]["width"]) == (2, [], 2)


def test_the_source_free_and_semi_supervised_methods(phantoms, slice_model, tmp_path):
    settings = {"dataset_dir": phantoms / "phantom-010", "folds": 1, "max_iterations": 1, "output_dir": "out"}
    with pytest.raises(SystemExit, match="dpl is for a 2-D model"):
        run("site_adaptation", "compare", **settings, methods="dpl")
    common = {"adaptation": {"verdict": False, "trainer#labelled_batch": 1}, "adaptation#trainer#unlabelled_batch": 1}
    methods = dict.fromkeys(COMPARISON_METHODS) | {"dpl": {"adaptation": {"trainer#unlabelled_batch": 2}}}
    run("site_adaptation", "compare", **settings, slice_bundle=slice_model, methods=methods, common=common)
    trials = {name: tmp_path / f"out/trials/{name}_seed0_fold0of1" for name in methods}
    assert chosen(trials["urpc"] / "selection") == chosen(trials["abd"] / "selection") != []
    for name, trial in trials.items():
        trainer = json.loads((trial / "adaptation/run.json").read_text())["components"]["trainer"]
        assert (trainer["labelled_batch"], trainer["unlabelled_batch"]) == (1, 2 if name == "dpl" else 1)
        card = (trial / "adaptation/bundle/docs/README.md").read_text()
        assert f"Adapted by {name.upper()}" in card
        assert ("without labels" in card) == (not (trial / "selection").exists()) == (name in ("dpl", "upl"))
        assert weights(trial / "adaptation/bundle").keys() == weights(slice_model).keys()


@pytest.mark.parametrize("folds", [1, 2])
def test_the_annotation_study_follows_the_chain_with_the_3d_model(four, trained, tmp_path, folds):
    methods = ["source_only", "label_free", "random", "rugs", "full"]
    settings = {"dataset_dir": four, "volume_bundle": trained / "bundle", "folds": folds, "max_iterations": 2}
    run("site_adaptation", "compare", **settings, methods=methods, output_dir="out")
    assert [(row["method"], row["cases"]) for row in table(tmp_path / "out/comparison.csv")] == [
        (m, "4") for m in methods
    ]
    assert len(list(tmp_path.glob("out/trials/vista_*"))) == folds
    annotated = [case for case, _ in chosen(tmp_path / f"out/trials/rugs_seed0_fold0of{folds}/selection")]
    tested = {row["case"] for row in table(tmp_path / "out/scores.csv") if row["fold"] == "0"}
    assert (len(annotated), len(set(annotated) & tested)) == ((4, 4) if folds == 1 else (2, 0))


def test_a_backbone_is_trained_once_for_all_folds(four, phantoms, tmp_path):
    training = {
        "network_def#channels": [4, 8],
        "network_def#strides": [2],
        "spacing": [6, 6, None],
        "size": [32, 32, 1],
    }
    settings = {"dataset_dir": four, "folds": 2, "max_epochs": 1, "output_dir": "out"}
    settings["methods"] = {"source_only": {"backbone": "unet", "training": training}}
    with pytest.raises(SystemExit, match="source_dir"):
        run("site_adaptation", "compare", **settings)
    run("site_adaptation", "compare", **settings, source_dir=phantoms)
    (source,) = tmp_path.glob("out/trials/source_unet_*/bundle")
    assert "model.0.conv.unit0.conv.weight" in weights(source)


@pytest.mark.parametrize("preset", presets("site_adaptation"))
def test_the_annotation_presets_name_real_keys(four, monkeypatch, preset):
    monkeypatch.setattr("custom_components.studies.Study.run", lambda study: labels.extend(study.methods))
    labels = []
    run("site_adaptation", "compare", dataset_dir=four, source_dir=four, methods=preset)
    assert labels == list(expand_methods(presets("site_adaptation")[preset]))


@pytest.mark.parametrize("backbone", ["unet", "unetr", "swin_unetr", "swin_umamba"])
def test_a_backbone_trains_selects_adapts_and_segments(phantoms, tmp_path, backbone):
    one = {"dataset_dir": phantoms / "phantom-010"}
    fine = {"spacing": [1.5, 1.5, None], "slices_per_case": 1}  # so that a brain is larger than a fixed size
    run("sfada_net", "train", backbone, dataset_dir=phantoms, max_epochs=1, output_dir="source", **fine)
    run("rugs_selection", **one, source_bundle="source/bundle", budget=2, output_dir="chosen")
    small = {"max_iterations": 1, "trainer#labelled_batch": 1, "trainer#unlabelled_batch": 1, "output_dir": "adapted"}
    run(tmp_path / "source/bundle", "adapt", **one, **small, selection="chosen", annotations_dir=phantoms)
    run(tmp_path / "adapted/bundle", **one, output_dir="out")
    mask = voxels(tmp_path / "out/masks/phantom-010.nii.gz")
    assert mask.shape == (40, 48, 40)
    assert set(np.unique(mask)) <= {0, 1, 2, 3}
    assert weights(tmp_path / "adapted/bundle").keys() == weights(tmp_path / "source/bundle").keys()
