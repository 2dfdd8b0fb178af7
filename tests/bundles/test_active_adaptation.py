import json
import shutil
from statistics import fmean

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

from custom_components.cases import write_phantoms
from custom_components.handlers import SelectionResults
from custom_components.training import MeanTeacher
from tests.support import (
    BUNDLES,
    chosen,
    config_files,
    interrupt_after,
    masks,
    mean_dice,
    needs_cuda,
    run,
    save,
    table,
    voxels,
    weights,
    write_case,
)


@pytest.fixture
def site(phantoms):
    return {"dataset_dir": phantoms}


@pytest.fixture
def adapting(site, phantoms):
    run("rugs_selection", **site, output_dir="chosen", budget=8)
    small = {"max_iterations": 4, "verdict": False, "trainer#labelled_batch": 2, "trainer#unlabelled_batch": 2}
    return site | small | {"selection": "chosen/selection.csv", "annotations_dir": phantoms}


def test_the_shipped_model_segments_phantoms(tmp_path):
    write_phantoms(tmp_path / "data", 2, seed=50)
    run("sfada_net", "inference", "evaluate", dataset_dir="data", output_dir="out")
    assert mean_dice(tmp_path / "out") > 0.8


def test_the_bundles_carry_the_same_weights():
    for file in ("models/model.pt", "state/source.pt"):
        assert len({(BUNDLES / name / file).read_bytes() for name in ("sfada_net", "rugs_selection")}) == 1


def test_the_paper_overlay_gives_the_published_network():
    parser = ConfigParser(ConfigParser.load_config_files(config_files("sfada_net", "train", "paper")))
    assert sum(parameter.numel() for parameter in parser.get_parsed_content("network_def").parameters()) == 24_368_156


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_training_writes_a_bundle_that_selects_and_segments(phantoms, tmp_path, device):
    tiny = {"network_def#width": 8, "spacing": [5, 5, None], "size": [32, 32, 1], "device": device}
    run("sfada_net", "train", dataset_dir=phantoms, output_dir="out", max_epochs=25, learning_rate=0.01, **tiny)
    losses = [float(row["loss"]) for row in table(tmp_path / "out/curves.csv")]
    assert fmean(losses[-5:]) < 0.8 * fmean(losses[:5])
    run(tmp_path / "out/bundle", dataset_dir=phantoms, output_dir="masks", device=device)
    run(
        "rugs_selection", dataset_dir=phantoms, source_bundle="out/bundle", output_dir="chosen", budget=2, device=device
    )
    assert (len(masks(tmp_path / "masks")), len(chosen(tmp_path / "chosen"))) == (3, 2)


def test_a_model_of_the_other_kind_is_refused(trained, site):
    with pytest.raises(SystemExit, match="holds a 3-D model"):
        run("sfada_net", **site | {"source_bundle": trained / "bundle"})


@pytest.mark.parametrize("method", ["rugs", "stdr"])
def test_selection_takes_its_share_of_the_brain_and_drafts_the_prediction(site, phantoms, tmp_path, method):
    run("rugs_selection", **site, output_dir="out", method=method)
    run("sfada_net", **site, output_dir="whole")
    pool = sum(voxels(path).any(axis=(0, 1)).sum() for path in phantoms.glob("*/*-t1c.nii.gz"))
    rows, picks = table(tmp_path / "out/selection.csv"), chosen(tmp_path / "out")
    assert list(rows[0]) == ["rank", "case", "axis", "slice", "score", "done", "round"]
    assert len(set(picks)) == len(rows) == round(0.05 * pool)
    for case in {case for case, _ in picks}:
        expected = voxels(tmp_path / f"whole/masks/{case}.nii.gz") * [(case, z) in picks for z in range(40)]
        np.testing.assert_array_equal(voxels(tmp_path / f"out/drafts/{case}.nii.gz"), expected)
    assert (tmp_path / "out/report.html").read_text().count("<img") == len(rows)


def test_slices_are_the_files_own_whatever_its_axis_order(site, tmp_path):
    write_case(tmp_path / "ras")
    write_case(tmp_path / "turned", edit=lambda image: image.as_reoriented([[2, 1], [0, -1], [1, -1]]))
    for name in ("ras", "turned"):
        run("rugs_selection", **site | {"dataset_dir": name, "output_dir": f"{name}_out", "budget": 3})
        settings = {
            "selection": f"{name}_out",
            "annotations_dir": name,
            "max_iterations": 3,
            "output_dir": f"{name}_model",
        }
        run("sfada_net", "adapt", **site | {"dataset_dir": name, "unsupervised_weight": 0} | settings)
    assert {row["axis"] for row in table(tmp_path / "turned_out/selection.csv")} == {"1"}
    assert [(case, 39 - index) for case, index in chosen(tmp_path / "turned_out")] == chosen(tmp_path / "ras_out")
    turned = nib.as_closest_canonical(nib.load(tmp_path / "turned_out/drafts/case.nii.gz"))
    np.testing.assert_array_equal(turned.dataobj, voxels(tmp_path / "ras_out/drafts/case.nii.gz"))


def test_a_later_round_adds_to_the_first(adapting, site, tmp_path):
    run("rugs_selection", **site, output_dir="later", budget=8, earlier_selections="chosen/selection.csv")
    assert len({*chosen(tmp_path / "chosen"), *chosen(tmp_path / "later")}) == 16
    run("sfada_net", "adapt", **adapting | {"selection": ["chosen", "later"], "output_dir": "out"})
    assert "simulated annotations of 16 slices" in (tmp_path / "out/bundle/docs/README.md").read_text()


def test_an_interrupted_selection_ends_like_an_unbroken_one(site, tmp_path, monkeypatch):
    run("rugs_selection", **site, output_dir="whole")
    interrupt_after(monkeypatch, SelectionResults, "_add_case", 2)
    with pytest.raises(SystemExit, match="interrupted"):
        run("rugs_selection", **site, output_dir="broken")
    run("rugs_selection", **site, output_dir="broken")
    assert table(tmp_path / "broken/selection.csv") == table(tmp_path / "whole/selection.csv")


def test_work_on_drafts_is_never_overwritten(adapting, site, tmp_path):
    draft = next((tmp_path / "chosen/drafts").glob("*.nii.gz"))
    draft.write_text("an hour's work")
    run("rugs_selection", **site, output_dir="chosen", budget=8)
    with pytest.raises(SystemExit, match="was edited"):
        run("rugs_selection", **site, output_dir="chosen", budget=8, overwrite=True)
    assert draft.read_text() == "an hour's work"


@pytest.mark.parametrize("bundle", ["sfada_net", "source_unet"])
def test_adaptation_sees_no_label_outside_the_selection(adapting, trained, phantoms, tmp_path, bundle):
    if bundle == "source_unet":
        adapting = {key: value for key, value in adapting.items() if not key.startswith(("trainer#", "verdict"))}
        adapting["source_bundle"] = trained / "bundle"
    data, picks = shutil.copytree(phantoms, tmp_path / "data"), chosen(tmp_path / "chosen")
    for path in data.glob("*/*-seg.nii.gz"):
        spoilt = np.where([(path.parent.name, z) in picks for z in range(40)], voxels(path), 3).astype(np.uint8)
        nib.save(nib.Nifti1Image(spoilt, nib.load(path).affine), path)
    run(bundle, "adapt", **adapting, output_dir="clean")
    run(bundle, "adapt", **adapting | {"dataset_dir": data, "annotations_dir": data, "output_dir": "spoilt"})
    torch.testing.assert_close(weights(tmp_path / "spoilt/bundle"), weights(tmp_path / "clean/bundle"), rtol=0, atol=0)
    assert table(tmp_path / "spoilt/curves.csv") == table(tmp_path / "clean/curves.csv") != []


def test_untouched_drafts_do_not_start_an_adaptation(adapting):
    with pytest.raises(SystemExit, match="none of the selected slices is annotated"):
        run("sfada_net", "adapt", **adapting | {"annotations_dir": "chosen/drafts"})


def test_an_interrupted_adaptation_ends_like_an_unbroken_one(adapting, tmp_path, monkeypatch):
    settings = adapting | {"max_iterations": 26}
    run("sfada_net", "adapt", **settings, output_dir="whole")
    interrupt_after(monkeypatch, MeanTeacher, "_labelled", 15)
    with pytest.raises(SystemExit, match="interrupted"):
        run("sfada_net", "adapt", **settings, output_dir="broken")
    interrupt_after(monkeypatch, MeanTeacher, "_labelled", 13)  # only the second half is left
    run("sfada_net", "adapt", **settings, output_dir="broken")
    torch.testing.assert_close(weights(tmp_path / "broken/bundle"), weights(tmp_path / "whole/bundle"), rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_adaptation_improves_the_model(adapting, site, tmp_path, device):
    shifted = {"simulate_site": "other_protocol", "device": device}
    run(
        "sfada_net",
        "adapt",
        **adapting | shifted | {"max_iterations": 40, "output_dir": "out"},
    )
    run("sfada_net", "inference", "evaluate", **site | shifted, output_dir="before")
    run(
        tmp_path / "out/bundle", "inference", "evaluate", dataset_dir=site["dataset_dir"], output_dir="after", **shifted
    )
    assert mean_dice(tmp_path / "after") > mean_dice(tmp_path / "before") + 0.03


@pytest.mark.parametrize("dimensions", [3, 2])
def test_the_chain_stops_for_annotation_and_continues(trained, slice_model, phantoms, tmp_path, capsys, dimensions):
    settings = {"dataset_dir": phantoms, "volume_bundle": trained / "bundle", "max_iterations": 3}
    settings |= {"slice_bundle": slice_model} if dimensions == 2 else {}
    run("site_adaptation", "workflow", **settings)
    (out,) = (tmp_path / "outputs/site_adaptation").iterdir()
    picks = chosen(out / "selection")
    assert f"annotate the {len(picks)} slices" in capsys.readouterr().out
    assert sorted(case[-1] for case, _ in picks) == ["0", "1", "2"] if dimensions == 3 else len(picks) == 5
    assert len(masks(out / "vista")) == 3
    assert "Waiting for annotations" in (out / "report.html").read_text()
    assert not (out / "adaptation").exists()

    def written(*names):
        return [(out / name).stat().st_mtime_ns for name in names]

    early, counts = written("vista/masks/phantom-010.nii.gz", "selection/selection.csv"), []
    for case in sorted({case for case, _ in picks})[:2]:
        path = out / f"selection/drafts/{case}.nii.gz"
        values, slices = voxels(path).copy(), [index for name, index in picks if name == case]
        values[18:22, 20:24, slices] = 1
        save(out / "annotations" / path.name, values, nib.load(path).affine)
        run("site_adaptation", "workflow", **settings)
        record = json.loads((out / "adaptation/run.json").read_text())
        counts.append(record["annotations"]["annotated"])
        np.testing.assert_array_equal(masks(out / "final")[path.name][..., slices], values[..., slices])
    assert 0 < counts[0] < counts[1]
    if dimensions == 3:  # The verdict is for the model before, so a case without annotations keeps its first mask.
        np.testing.assert_array_equal(*(masks(out / stage)["phantom-012.nii.gz"] for stage in ("vista", "final")))
    assert (record["model"]["spatial_dims"], record["verdict"]["use_after"]) == (dimensions, False)
    for page in ((out / "report.html").read_text(), (out / "adaptation/bundle/docs/README.md").read_text()):
        assert record["verdict"]["sentence"] in page
    assert record["verdict"]["sentence"] in capsys.readouterr().out

    late = written("adaptation/run.json", "final/masks/phantom-010.nii.gz")
    run("site_adaptation", "workflow", **settings)
    assert written("vista/masks/phantom-010.nii.gz", "selection/selection.csv") == early
    run("site_adaptation", "workflow", **settings, round=2)
    assert written("adaptation/run.json", "final/masks/phantom-010.nii.gz") == late
    run("site_adaptation", "workflow", **settings, overwrite=True)
    assert chosen(out / "selection")[: len(picks)] == picks
    assert len(chosen(out / "selection")) == 2 * len(picks)
    assert list(out.parent.iterdir()) == [out]
    assert len(masks(out / "final")) == len(table(out / "cases.csv")) == 3
    assert "Before adaptation" in (out / "report.html").read_text()


def test_the_chain_runs_through_on_phantoms(trained, tmp_path):
    models = {"volume_bundle": trained / "bundle"}
    run("site_adaptation", "workflow", **models, max_iterations=3, output_dir="out #1")
    report = (tmp_path / "out #1/report.html").read_text()
    assert "generated phantoms" in report
    assert "simulated annotations" in report
    assert len(masks(tmp_path / "out #1/final")) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["out #1"]
