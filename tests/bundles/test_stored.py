"""What earlier releases wrote still opens. The files in ``tests/stored`` were made by those releases, from phantoms."""

import shutil

import numpy as np
import pytest
import torch

from custom_components.annotation import read_selection
from custom_components.bundling.pack import pack
from tests.support import ROOT, assert_same_results, chosen, masks, run, table, voxels, weights

every_release = pytest.mark.parametrize("stored", sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)


@every_release
def test_an_adapted_bundle_gives_its_masks(stored, phantoms, tmp_path):
    run("source_unet", dataset_dir=phantoms, source_bundle=stored / "adapted", output_dir="out")
    np.testing.assert_array_equal(masks(tmp_path / "out")["phantom-010.nii.gz"], voxels(stored / "phantom-010.nii.gz"))


@every_release
def test_its_stream_goes_on_through_its_own_config_and_through_todays(stored, phantoms, tmp_path):
    run(stored / "adapted", "inference", "evaluate", dataset_dir=phantoms, output_dir="own")
    run("vista_tta", dataset_dir=phantoms, source_bundle=stored / "adapted", output_dir="new")
    torch.testing.assert_close(weights(tmp_path / "own/bundle"), weights(tmp_path / "new/bundle"), rtol=0, atol=0)
    state = torch.load(tmp_path / "new/bundle/state/stream.pt", weights_only=True)["state"]
    assert (state["cases_seen"], state["site"]["count"]) == (6, 6)
    pack("shared", stored / "adapted")
    run(tmp_path / "shared/vista_tta", "inference", "evaluate", dataset_dir=phantoms, output_dir="packed")
    assert_same_results(tmp_path / "own", tmp_path / "packed")


@every_release
def test_a_selection_keeps_its_slices_and_drafts(stored, phantoms, slice_model, tmp_path):
    assert all(item.draft for item in read_selection(stored).slices)
    inputs = {"selection": stored, "annotations_dir": phantoms, "source_bundle": slice_model, "max_iterations": 1}
    run("sfada_net", "adapt", dataset_dir=phantoms, output_dir="out", **inputs)
    assert {(row["case"], int(row["slice"])) for row in table(tmp_path / "out/annotations.csv")} == set(chosen(stored))


@pytest.mark.parametrize(("name", "saved"), [("007", "7"), ("Ab", "AB")])
def test_a_name_that_a_spreadsheet_changed_is_restored(tmp_path, name, saved):
    for file, text in (("selection.json", name), ("selection.csv", saved)):
        shutil.copy(ROOT / "tests/stored/0.1.0" / file, file)
        (tmp_path / file).write_text(
            (tmp_path / file).read_text().replace(chosen(ROOT / "tests/stored/0.1.0")[0][0], text)
        )
    first = read_selection(tmp_path).slices[0]
    assert (first.case, bool(first.draft)) == (name, True)
