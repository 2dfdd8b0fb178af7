"""A site gets new scans, and people work in its folder."""

import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.handlers import from_engine

from custom_components.files import file_hash
from custom_components.tta import Adapter
from custom_components.workflows.segment import SegmentationResults
from tests.support import chosen, interrupt_after, masks, phantom, run, save, table, voxels, weights, write_case

FIRST = "out/masks/phantom-010.nii.gz"


@pytest.fixture
def site(quick, phantoms):
    shutil.copytree(phantoms, "data")
    return quick | {"dataset_dir": "data"}


@pytest.fixture
def passes(monkeypatch):
    """A list that grows with each case that a network is run on."""
    calls, predict = [], Adapter.predict
    monkeypatch.setattr(Adapter, "predict", lambda *arguments: calls.append(1) or predict(*arguments))
    return calls


def rows(folder):
    return {row["case"]: row for row in table(folder / "cases.csv")}


def test_only_new_and_changed_cases_are_segmented_and_no_result_is_lost(site, passes, tmp_path):
    run("source_unet", **site)
    before = masks(tmp_path / "out")
    shutil.rmtree("data/phantom-010")
    write_case(tmp_path / "data/phantom-011", "phantom-011-{}.nii.gz", seed=1)
    write_case(tmp_path / "data", "later-{}.nii.gz", seed=2)
    (tmp_path / "data/phantom-012/phantom-012-t1c.nii.gz").touch()
    run("source_unet", **site)
    assert len(passes) == 3 + 2
    assert list(rows(tmp_path / "out")) == ["later", "phantom-010", "phantom-011", "phantom-012"]
    assert "no longer in dataset_dir" in rows(tmp_path / "out")["phantom-010"]["message"]
    assert (tmp_path / "out/report.html").read_text().count("<img") == 4
    np.testing.assert_array_equal(voxels(FIRST), before["phantom-010.nii.gz"])
    np.testing.assert_array_equal(voxels("out/kept/1/masks/phantom-011.nii.gz"), before["phantom-011.nii.gz"])
    assert (voxels("out/masks/phantom-011.nii.gz") != before["phantom-011.nii.gz"]).any()


def test_a_case_keeps_its_name_and_its_slices_when_a_namesake_arrives(trained, tmp_path):
    settings = {"dataset_dir": "data", "volume_bundle": trained / "bundle", "output_dir": "out", "method": "none"}
    for seed, week in enumerate(("january", "march")):
        write_case(tmp_path / "data" / week, "P7-{}.nii.gz", scheme=None, seed=seed)
        run("site_adaptation", "workflow", **settings)
    assert (
        list(rows(tmp_path / "out/vista"))
        == [case for case, _ in chosen(tmp_path / "out/selection")]
        == ["P7", "march_P7"]
    )
    assert not any("no longer" in row["status"] for row in table(tmp_path / "out/annotations.csv"))


def test_a_growing_stream_is_one_long_run(site, tmp_path):
    settings = site | {"method": "tent"}
    run("vista_tta", **settings | {"output_dir": "whole"})
    shutil.move("data/phantom-012", "later")
    run("vista_tta", **settings)
    shutil.move("later", "data/phantom-012")
    run("vista_tta", **settings)
    torch.testing.assert_close(masks(tmp_path / "out"), masks(tmp_path / "whole"))
    torch.testing.assert_close(weights(tmp_path / "out/bundle"), weights(tmp_path / "whole/bundle"), rtol=0, atol=0)


def test_each_mask_names_its_model_and_is_redone_only_when_asked(site, passes, tmp_path, monkeypatch):
    run("vista_tta", **site, method="none")
    with pytest.raises(SystemExit, match="--redo true"):
        run("vista_tta", **site, method="norm")
    write_case(tmp_path / "data", "z-{}.nii.gz")
    run("vista_tta", **site, method="norm")
    source = file_hash(site["source_bundle"] / "models/model.pt")[:12]
    assert [row["model"].split("@")[0] for row in table(tmp_path / "out/cases.csv")] == [source] * 3 + [
        f"{source}+norm"
    ]
    assert "come from 2 models" in (tmp_path / "out/report.html").read_text()

    interrupt_after(monkeypatch, SegmentationResults, "_add_case", 2)
    with pytest.raises(SystemExit, match="interrupted"):
        run("vista_tta", **site, method="norm", redo=True)
    run("vista_tta", **site, method="norm", redo=True)
    assert len(passes) == 4 + 3 + 2
    assert all("+norm" in row["model"] for row in table(tmp_path / "out/cases.csv"))


@pytest.mark.parametrize("change", [{"output_scheme": "brats2021"}, {"dataset_dir": None}])
def test_one_folder_never_mixes_schemes_or_phantoms_with_scans(site, tmp_path, change):
    run("source_unet", **site)
    write_case(tmp_path / "data", "z-{}.nii.gz")
    with pytest.raises(SystemExit, match="holds results with"):
        run("source_unet", **site | change)


def test_a_label_that_arrives_later_is_scored_without_the_network(site, passes, tmp_path):
    run("source_unet", "inference", "evaluate", **site | {"output_dir": "whole"})
    shutil.move("data/phantom-011/phantom-011-seg.nii.gz", "label.nii.gz")
    run("source_unet", **site)
    shutil.move("label.nii.gz", "data/phantom-011/phantom-011-seg.nii.gz")
    run("source_unet", "inference", "evaluate", **site)
    assert table(tmp_path / "out/metrics.csv") == table(tmp_path / "whole/metrics.csv")
    assert len(passes) == 6


def test_files_that_were_edited_or_added_after_a_kill_survive_everything(site, tmp_path, monkeypatch):
    interrupt_after(monkeypatch, SegmentationResults, "_add_case", 2)
    with pytest.raises(SystemExit, match="interrupted"):
        run("vista_tta", **site, method="norm")
    edited = np.where(voxels(FIRST) == 3, 3, 0).astype(np.uint8)
    save(tmp_path / FIRST, edited, nib.load(FIRST).affine)
    (tmp_path / "out/masks/notes.txt").write_text("mine")
    run("vista_tta", **site, method="norm")
    row = rows(tmp_path / "out")["phantom-010"]
    assert (row["wt_ml"], "edited" in row["message"]) == (row["et_ml"], True)

    (tmp_path / "out/cases.csv").write_text("with my remarks")
    (tmp_path / "out/bundle/docs/ours.md").write_text("mine too")
    run("vista_tta", **site, method="norm", overwrite=True)
    np.testing.assert_array_equal(voxels(FIRST), edited)
    assert (voxels("out/new/masks/phantom-010.nii.gz") == 2).any()
    kept = ("masks/notes.txt", "kept/1/cases.csv", "kept/1/bundle/docs/ours.md")
    assert [(tmp_path / "out" / name).read_text() for name in kept] == ["mine", "with my remarks", "mine too"]
    assert len(rows(tmp_path / "out")) == 3


def test_a_scan_that_is_unreadable_for_a_while_keeps_its_mask(site, passes, tmp_path):
    run("source_unet", **site)
    content = (path := tmp_path / "data/phantom-010/phantom-010-t2f.nii.gz").read_bytes()
    path.write_bytes(content[:500])
    with pytest.raises(SystemExit, match="phantom-010"):
        run("source_unet", **site)
    assert rows(tmp_path / "out")["phantom-010"]["status"] == "refused"
    path.write_bytes(content)
    run("source_unet", **site)
    assert (rows(tmp_path / "out")["phantom-010"]["status"], len(passes)) == ("ok", 3)


def test_a_patients_examinations_stand_together_with_the_change_in_volume(quick, tmp_path):
    for name, seed in (("sub-1_ses-10", 1), ("sub-1_ses-2", 2), ("sub-2_ses-1", 3)):
        write_case(tmp_path / "data", name + "_{}.nii.gz", ("T1w", "ce-gad_T1w", "T2w", "FLAIR"), None, seed=seed)
    run("source_unet", **quick | {"dataset_dir": "data"})
    early, late, other = table(tmp_path / "out/cases.csv")
    assert (early["case"], late["case"], early["patient"]) == ("sub-1_ses-2", "sub-1_ses-10", late["patient"])
    assert float(late["wt_change_ml"]) == pytest.approx(float(late["wt_ml"]) - float(early["wt_ml"]), abs=0.011)
    assert early["wt_change_ml"] == other["wt_change_ml"] == ""
    assert f"({float(late['wt_change_ml']):+.1f})" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    "stock",
    [{"_target_": "LabelFilterd", "applied_labels": [3]}, {"_target_": "KeepLargestConnectedComponentd"}],
    ids=lambda stock: stock["_target_"],
)
def test_tables_describe_the_mask_that_stock_postprocessing_leaves(quick, tmp_path, stock):
    write_case(tmp_path / "data", edit=lambda image: image.as_reoriented([[2, -1], [0, -1], [1, 1]]))
    steps = [{"_target_": "custom_components.transforms.ToMaskd"}, stock | {"keys": "pred"}]
    run("source_unet", "inference", "evaluate", **quick | {"dataset_dir": "data", "postprocessing#transforms": steps})
    mask, truth = voxels("out/masks/case.nii.gz") > 0, voxels("data/case-seg.nii.gz") > 0
    assert float(rows(tmp_path / "out")["case"]["wt_ml"]) == pytest.approx(mask.sum() * 0.064, abs=0.01)
    dice = 2 * (mask & truth).sum() / (mask.sum() + truth.sum())
    assert 0 < float(table(tmp_path / "out/metrics.csv")[2]["dice"]) == pytest.approx(dice, abs=1e-4)


def test_a_handler_gets_each_case_as_monais_own_do(site, tmp_path):
    seen = []

    class Handler:
        def attach(self, engine):
            engine.add_event_handler(Events.ITERATION_COMPLETED, lambda: seen.append(engine.state.output))

    write_case(tmp_path / "data", "lacking-{}.nii.gz", ("t1n", "t1c", "t2w", None))
    with pytest.raises(SystemExit, match="lacking"):
        run("source_unet", **site, handlers=[Handler(), {"_target_": "StatsHandler", "iteration_log": False}])
    assert [output[0]["case"].name for output in seen] == ["phantom-010", "phantom-011", "phantom-012"]
    (mask,) = from_engine("pred")(seen[0])
    np.testing.assert_array_equal(mask[0], voxels(FIRST))
    np.testing.assert_allclose(mask.affine, nib.load(FIRST).affine)


def test_rounds_add_slices_and_change_none(site, slice_model, passes, tmp_path):
    settings, rounds = site | {"source_bundle": slice_model, "budget": 3}, []

    def select(**more):
        run("rugs_selection", **settings | more)
        earlier, now = [pair for one in rounds for pair in one], chosen(tmp_path / "out")
        assert now[: len(earlier)] == earlier
        rounds.append(now[len(earlier) :])
        return rounds[-1]

    assert len(select()) == 3
    drafts = {path: path.read_bytes() for path in tmp_path.glob("out/drafts/*.nii.gz")}
    assert select() == []
    write_case(tmp_path / "data", "later-{}.nii.gz")
    assert [case for case, _ in select()] == ["later"]
    assert len(select(budget=6)) == 2
    assert len(select(budget=6, round=4)) == 6
    assert select(budget=6, round=4) == []
    with pytest.raises(SystemExit, match="the next round is 5"):
        select(round=9)
    assert len(passes) == 4
    assert drafts == {path: path.read_bytes() for path in drafts}
    assert all(abs(z - other) != 1 for case, z in rounds[4] for name, other in rounds[0] if name == case)


def test_a_flagged_case_is_segmented_but_teaches_nothing(site, tmp_path):
    run("vista_tta", **site | {"output_dir": "clean"}, method="tent")
    write_case(tmp_path / "data", "phantom-010b-{}.nii.gz", scheme=None)
    save(tmp_path / "data/phantom-010b-t1c.nii.gz", 2 * phantom()[0][2], phantom()[2])
    with pytest.raises(SystemExit, match="accept_cases"):
        run("vista_tta", **site | {"output_dir": "refused"}, method="tent")
    run("vista_tta", **site, method="tent", accept_cases="phantom-010b")
    assert [row["status"] for row in table(tmp_path / "out/cases.csv")] == ["ok", "flagged", "ok", "ok"]
    assert "Check the scans" in (tmp_path / "out/report.html").read_text()
    torch.testing.assert_close(weights(tmp_path / "out/bundle"), weights(tmp_path / "clean/bundle"), rtol=0, atol=0)


def test_an_image_that_is_not_used_is_listed(site, tmp_path):
    save(tmp_path / "data/phantom-010/phantom-010-adc.nii.gz", phantom()[0][0], phantom()[2])
    run("source_unet", **site)
    (row,) = table(tmp_path / "out/unused.csv")
    assert row["file"].endswith("phantom-010-adc.nii.gz")
    assert "phantom-010-adc" in (tmp_path / "out/report.html").read_text()
