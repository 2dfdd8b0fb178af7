import re
import shutil
from statistics import fmean

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage

from custom_components.cases import write_phantoms
from custom_components.handlers import SegmentationResults
from tests.support import (
    BUNDLES,
    interrupt_after,
    masks,
    needs_cuda,
    phantom,
    run,
    save,
    table,
    weights,
    write_case,
)

PAPER = {"method": "vista_paper", "steps": 2, "learning_rate": 0.05}


def assert_same_run(first, second):
    torch.testing.assert_close(masks(first), masks(second), rtol=0, atol=0)
    torch.testing.assert_close(weights(first / "bundle"), weights(second / "bundle"), rtol=0, atol=0)


def test_the_shipped_model_segments_phantoms(tmp_path):
    write_phantoms(tmp_path / "data", 2, seed=50)
    run("source_unet", "inference", "evaluate", dataset_dir="data", output_dir="out")
    rows = table(tmp_path / "out/metrics.csv")
    lesion_wise = ["lesion_dice", "lesion_hd95", "false_lesions", "missed_lesions"]
    assert list(rows[0]) == ["case", "region", "dice", "hd95", "sensitivity", "precision", *lesion_wise]
    assert [row["region"] for row in rows] == ["ET", "TC", "WT"] * 2
    assert fmean(float(row["dice"]) for row in rows) > 0.85


def test_the_bundles_carry_the_same_weights():
    for file in ("models/model.pt", "state/source.pt"):
        assert (BUNDLES / "vista_tta" / file).read_bytes() == (BUNDLES / "source_unet" / file).read_bytes()


def test_masks_and_volumes_follow_the_input_grid_and_the_output_scheme(quick, tmp_path):
    write_case(tmp_path / "data", "ras-{}.nii.gz")
    write_case(
        tmp_path / "data", "turned-{}.nii.gz", edit=lambda image: image.as_reoriented([[2, -1], [0, -1], [1, 1]])
    )
    run("source_unet", **quick | {"dataset_dir": "data", "output_scheme": "brats2021"})
    ras, turned = (nib.load(tmp_path / f"out/masks/{name}.nii.gz") for name in ("ras", "turned"))
    np.testing.assert_array_equal(turned.affine, nib.load(tmp_path / "data/turned-t1c.nii.gz").affine)
    np.testing.assert_array_equal(nib.as_closest_canonical(turned).dataobj, ras.dataobj)
    mask = np.asarray(ras.dataobj)
    assert {0, 2, 4} <= set(np.unique(mask)) <= {0, 1, 2, 4}
    row = table(tmp_path / "out/cases.csv")[0]
    assert list(row)[:8] == ["case", "status", "message", "et_ml", "tc_ml", "wt_ml", "reliability", "seconds"]
    expected = [np.isin(mask, values).sum() * 0.064 for values in ([4], [1, 4], [1, 2, 4])]
    assert [float(row[f"{region}_ml"]) for region in ("et", "tc", "wt")] == pytest.approx(expected, abs=0.01)


def test_the_seed_decides_the_result(quick, tmp_path):
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        run("vista_tta", **quick | PAPER | {"output_dir": folder, "seed": seed})
    assert_same_run(tmp_path / "a", tmp_path / "b")
    with pytest.raises(AssertionError):
        assert_same_run(tmp_path / "a", tmp_path / "c")


def test_labels_and_refused_cases_do_not_touch_the_stream(quick, phantoms, tmp_path):
    run("vista_tta", "inference", "evaluate", **quick | PAPER)
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "phantom-010/phantom-010-seg.nii.gz").write_text("broken")
    (data / "phantom-011/phantom-011-seg.nii.gz").unlink()
    save(data / "phantom-012/phantom-012-seg.nii.gz", 0 * phantom()[1], np.diag([4, 4, 4, 1]))
    write_case(data, "phantom-010b-{}.nii.gz", names=("t1n", "t1c", "t2w", None))
    with pytest.raises(SystemExit, match=r"(?s)3 of the cases.*010b: no FLAIR.*010: not scored.*011: not scored"):
        run("vista_tta", "inference", "evaluate", **quick | PAPER | {"dataset_dir": data, "output_dir": "other"})
    assert_same_run(tmp_path / "out", tmp_path / "other")
    assert [row["status"] for row in table(tmp_path / "other/cases.csv")] == ["ok", "refused", "ok", "ok"]


def test_the_adapted_bundle_is_the_last_teacher(quick, phantoms, tmp_path):
    run("vista_tta", **quick | PAPER)
    run(tmp_path / "out/bundle", dataset_dir=phantoms / "phantom-012", method="none", output_dir="again")
    np.testing.assert_array_equal(*(masks(tmp_path / folder)["phantom-012.nii.gz"] for folder in ("out", "again")))


@pytest.mark.parametrize(("method", "calls"), [("_add_case", 2), ("_finish", 0)])
def test_an_interrupted_stream_ends_like_an_unbroken_one(quick, tmp_path, monkeypatch, method, calls):
    run("vista_tta", **quick | PAPER | {"output_dir": "whole"})
    interrupt_after(monkeypatch, SegmentationResults, method, calls)
    with pytest.raises(SystemExit, match="interrupted"):
        run("vista_tta", **quick | PAPER)
    first = tmp_path / "out/masks/phantom-010.nii.gz"
    written = first.stat().st_mtime_ns
    run("vista_tta", **quick | PAPER)
    assert first.stat().st_mtime_ns == written
    assert_same_run(tmp_path / "whole", tmp_path / "out")
    assert len(table(tmp_path / "out/cases.csv")) == 3


def test_a_stream_that_continues_from_yesterdays_bundle_is_one_long_run(quick, phantoms, tmp_path):
    settings = PAPER
    shutil.copytree(phantoms, "monday", ignore=shutil.ignore_patterns("*012*"))
    run("vista_tta", **quick | settings)
    run("vista_tta", **quick | settings | {"dataset_dir": "monday", "output_dir": "first"})
    tuesday = {"dataset_dir": phantoms / "phantom-012", "source_bundle": "first/bundle", "output_dir": "second"}
    run("vista_tta", **settings, **tuesday)
    torch.testing.assert_close(masks(tmp_path / "first") | masks(tmp_path / "second"), masks(tmp_path / "out"))
    torch.testing.assert_close(weights(tmp_path / "second/bundle"), weights(tmp_path / "out/bundle"), rtol=0, atol=0)


def test_other_settings_with_redo_learn_afresh(quick, tmp_path):
    run("vista_tta", **quick | {"output_dir": "fresh"})
    run("vista_tta", **quick, learning_rate=5)
    run("vista_tta", **quick, redo=True)
    assert_same_run(tmp_path / "fresh", tmp_path / "out")


def test_vista_learns_the_site_first_and_then_only_from_new_cases(quick, phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    run("vista_tta", **quick | {"dataset_dir": data})
    learnt = weights(tmp_path / "out/bundle")
    run("vista_tta", **quick | {"dataset_dir": data})
    torch.testing.assert_close(weights(tmp_path / "out/bundle"), learnt, rtol=0, atol=0)
    write_case(data, "z-{}.nii.gz")
    run("vista_tta", **quick | {"dataset_dir": data})
    assert [row["model"].partition("+")[2] for row in table(tmp_path / "out/cases.csv")] == ["vista@3"] * 3 + [
        "vista@4"
    ]
    assert any(not torch.equal(value, learnt[name]) for name, value in weights(tmp_path / "out/bundle").items())


@pytest.mark.parametrize(("method", "said"), [("vista", "rolled back"), ("tent", "adaptation (lost|grew|made core)")])
def test_a_collapse_is_undone_or_reported(quick, tmp_path, method, said):
    run("source_unet", **quick | {"output_dir": "source"})
    run("vista_tta", **quick, method=method, learning_rate=5, steps=10)
    rows = table(tmp_path / "out/cases.csv")
    assert re.search(said, rows[-1]["message"])
    if method == "vista":
        torch.testing.assert_close(masks(tmp_path / "out"), masks(tmp_path / "source"))
    else:
        assert rows[-1]["review"] == "yes"


def test_the_uncertainty_map_lies_on_the_masks_grid_and_follows_its_edges(quick, tmp_path):
    write_case(tmp_path / "data", edit=lambda image: image.as_reoriented([[2, -1], [0, -1], [1, 1]]))
    run("source_unet", **quick | {"dataset_dir": "data"})
    mask, doubt = (nib.load(tmp_path / f"out/{name}/case.nii.gz") for name in ("masks", "uncertainty"))
    np.testing.assert_array_equal(doubt.affine, mask.affine)
    near, percent = ndimage.binary_dilation(mask.get_fdata() > 0, iterations=2), doubt.get_fdata()
    assert 50 < percent.max() <= 100
    assert percent[near].mean() > 10 * percent[~near].mean()


def test_case_names_stay_text(quick, tmp_path):
    write_case(tmp_path / "data", "=1+<img src=x>-{}.nii.gz")
    run("source_unet", **quick | {"dataset_dir": "data"})
    assert table(tmp_path / "out/cases.csv")[0]["case"] == "'=1+<img src=x>"
    assert "<img src=x>" not in (tmp_path / "out/report.html").read_text()


@needs_cuda
@pytest.mark.parametrize("method", ["vista", "vista_paper"])
def test_cuda_repeats_itself_and_agrees_with_the_cpu(quick, tmp_path, method):
    for folder, device in (("a", "cuda"), ("b", "cuda"), ("cpu", "cpu")):
        run("vista_tta", **quick | {"output_dir": folder, "device": device, "method": method})
    assert_same_run(tmp_path / "a", tmp_path / "b")
    for name, mask in masks(tmp_path / "cpu").items():
        assert (masks(tmp_path / "a")[name] != mask).sum() <= 0.02 * (mask > 0).sum()
