"""What earlier releases wrote still opens. The files in ``tests/stored`` were made by those releases, from phantoms."""

import shutil

import numpy as np
import pytest
import torch

from custom_components.annotation import read_selection
from custom_components.bundling.pack import pack
from tests.support import ROOT, assert_same_results, chosen, masks, run, table, voxels, weights, write_case

every_release = pytest.mark.parametrize("stored", sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)


@every_release
def test_an_adapted_bundle_gives_its_masks(stored, phantoms, tmp_path):
    run("source_unet", dataset_dir=phantoms, source_bundle=stored / "adapted", output_dir="out")
    np.testing.assert_array_equal(masks(tmp_path / "out")["phantom-010.nii.gz"], voxels(stored / "phantom-010.nii.gz"))


@every_release
def test_its_stream_resumes_through_its_own_config_and_through_todays(stored, phantoms, tmp_path):
    run(stored / "adapted", "inference", "evaluate", dataset_dir=phantoms, output_dir="own")
    run("vista_tta", dataset_dir=phantoms, source_bundle=stored / "adapted", output_dir="new")
    torch.testing.assert_close(weights(tmp_path / "own/bundle"), weights(tmp_path / "new/bundle"), rtol=0, atol=0)
    state = torch.load(tmp_path / "new/bundle/state/stream.pt", weights_only=True)["state"]
    earlier = torch.load(stored / "adapted/state/stream.pt", weights_only=True)["state"]
    assert (state["cases_seen"], state["cases_learnt"]) == (earlier["cases_seen"], earlier.get("cases_learnt", 0) + 3)
    pack("shared", stored / "adapted")
    run(tmp_path / "shared/vista_tta", "inference", "evaluate", dataset_dir=phantoms, output_dir="packed")
    assert_same_results(tmp_path / "own", tmp_path / "packed")


@every_release
def test_a_selection_keeps_its_slices_and_drafts(stored, phantoms, slice_model, tmp_path):
    assert all(item.draft for item in read_selection(stored).slices)
    inputs = {"selection": stored, "annotations_dir": phantoms, "source_bundle": slice_model, "max_iterations": 1}
    run("sfada_net", "adapt", dataset_dir=phantoms, output_dir="out", **inputs)
    assert {(row["case"], int(row["slice"])) for row in table(tmp_path / "out/annotations.csv")} == set(chosen(stored))


STORED = ROOT / "tests/stored/0.2.0"


@pytest.mark.parametrize("stored", [STORED, STORED.with_name("0.3.0")], ids=lambda path: path.name)
def test_trained_and_adapted_bundles_run_their_own_configs(stored, phantoms, tmp_path):
    small = {"spacing": [6, 6, 6], "size": [28, 32, 28], "max_epochs": 1}
    run(stored / "trained", "train", dataset_dir=phantoms, output_dir="trained", **small)
    assert weights(tmp_path / "trained/bundle").keys() == weights(stored / "trained").keys()
    inputs = {"selection": stored / "chain/selection", "annotations_dir": stored / "chain/annotations"}
    run(stored / "adapted_slices", "adapt", dataset_dir=phantoms, output_dir="adapted", max_iterations=1, **inputs)
    statuses = [row["status"] for row in table(tmp_path / "adapted/annotations.csv")]
    assert statuses.count("annotated") == (3 if stored == STORED else 5)
    run(stored / "adapted", "compare", dataset_dir=phantoms, output_dir="study", methods="none", seeds=1)
    for name in ("trained", "adapted_slices"):
        run(stored / name, "inference", "evaluate", dataset_dir=phantoms, output_dir=f"{name}_masks")
        assert len(table(tmp_path / f"{name}_masks/metrics.csv")) == 9


@pytest.mark.parametrize("folder", ["site", "outputs/site_adaptation/0123456789ab"])
def test_a_waiting_chain_takes_in_its_annotations_and_grows(phantoms, tmp_path, folder):
    site, scans = shutil.copytree(STORED / "chain", tmp_path / folder), shutil.copytree(phantoms, tmp_path / "scans")
    work = {path: path.read_bytes() for path in site.rglob("*.nii.gz")}
    settings = {"dataset_dir": "scans", "volume_bundle": STORED / "trained", "budget": 6, "max_iterations": 2}
    settings |= {"output_dir": site} if folder == "site" else {}
    run("site_adaptation", "workflow", **settings)
    assert chosen(site / "selection") == chosen(STORED)
    annotated = [row for row in table(site / "annotations.csv") if row["status"] == "annotated"]
    assert len(annotated) == 3  # A fourth was erased, and waits to be marked done.
    for row in annotated:
        (returned,) = site.glob(f"annotations/{row['case']}*")
        final, index = voxels(site / f"final/masks/{row['case']}.nii.gz"), int(row["slice"])
        np.testing.assert_array_equal(final[..., index], voxels(returned)[..., index])

    write_case(scans, "later-{}.nii.gz")
    run("site_adaptation", "workflow", **settings)
    assert [len(masks(site / stage)) for stage in ("vista", "final")] == [4, 4]
    assert chosen(site / "selection")[:6] == chosen(STORED)
    assert chosen(site / "selection")[6][0] == "later"
    assert work == {path: path.read_bytes() for path in work}
    torch.testing.assert_close(weights(site / "vista/kept/1/bundle"), weights(STORED / "adapted"))


@pytest.mark.parametrize(("name", "saved"), [("007", "7"), ("Ab", "AB"), ("2024-01", "Jan-24")])
def test_a_name_that_a_spreadsheet_changed_is_restored(tmp_path, name, saved):
    for file, text in (("selection.json", name), ("selection.csv", saved)):
        shutil.copy(ROOT / "tests/stored/0.1.0" / file, file)
        (tmp_path / file).write_text(
            (tmp_path / file).read_text().replace(chosen(ROOT / "tests/stored/0.1.0")[0][0], text)
        )
    first = read_selection(tmp_path).slices[0]
    assert (first.case, bool(first.draft)) == (name, True)


def test_a_moved_chain_of_format_2_keeps_its_masks_reviews_and_annotations(phantoms, tmp_path):
    stored = ROOT / "tests/stored/0.3.0"
    site = shutil.copytree(stored / "chain", tmp_path / "site")
    settings = {"volume_bundle": stored / "trained", "budget": 6, "max_iterations": 2}
    run("site_adaptation", "workflow", dataset_dir=phantoms, output_dir=site, **settings)
    assert chosen(site / "selection") == chosen(stored)
    np.testing.assert_equal(masks(site / "vista"), masks(stored / "chain/vista"))
    reviewed = table(site / "vista/cases.csv")[0]
    assert (reviewed["decision"], reviewed["comment"]) == ("rejected", "Too much oedema.")
    annotated = [row for row in table(site / "annotations.csv") if row["status"] == "annotated"]
    assert {row["case"] for row in annotated} == {"phantom-011", "phantom-012"}
    for row in annotated:
        final, returned = (voxels(site / folder / f"{row['case']}.nii.gz") for folder in ("final/masks", "annotations"))
        np.testing.assert_array_equal(final[..., int(row["slice"])], returned[..., int(row["slice"])])
