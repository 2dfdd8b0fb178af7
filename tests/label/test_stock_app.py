"""The bundles in MONAI Label's own ``monaibundle`` app."""

import shutil

import nibabel as nib
import numpy as np
import pytest

from custom_components.bundling.pack import pack
from custom_components.models import load_model
from tests.label.server import stock_app
from tests.support import ROOT, chosen, masks, phantom, run, save, table, voxels, write_case

ORDER = "FLAIR,T2,T1c,T1"
#: The runner's name for each case, and the datastore's id of one of its files.
IMAGES = {"a_ras": "a_ras-t1c", "b_lps": "b_lps-t2f", "c_4d": "c_4d", "d_4d_lps": "d_4d_lps"}
LABELS = {"non-enhancing core": 1, "oedema": 2, "enhancing tumour": 3}


def to_lps(image):
    return image.as_reoriented([[0, -1], [1, -1], [2, 1]])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("stock")
    write_case(root / "scans", "a_ras-{}.nii.gz", scheme=None, seed=1)
    write_case(root / "scans", "b_lps-{}.nii.gz", scheme=None, seed=2, edit=to_lps)
    for name, seed, edit in (("c_4d", 3, None), ("d_4d_lps", 4, to_lps)):
        image, _, affine = phantom(seed)
        save(root / f"scans/{name}.nii.gz", np.moveaxis(image[::-1], 0, 3), affine, edit)
    shutil.copytree(root / "scans", root / "studies")
    # The shipped 3-D model works at 1 mm, so most tests take a small one under today's configs.
    load_model(ROOT / "tests/stored/0.2.0/trained").save(root / "unlearnt", ROOT / "bundles/vista_tta", "Copied.")
    run(root / "unlearnt", dataset_dir=root / "scans", output_dir=root / "vista_tta", **{"cohort#only": ["a_ras"]})
    pack(root / "apps/monaibundle/model")
    pack(root / "apps/monaibundle/model", root / "unlearnt", "small")
    pack(root / "apps/monaibundle/model", root / "vista_tta/bundle", "adapted")
    return root


@pytest.fixture(scope="module")
def client(root):
    models = ("source_unet", "vista_tta", "sfada_net", "rugs_selection", "small", "adapted")
    with stock_app(root, "studies", *models) as client:
        yield client


def assert_same_mask(found, path):
    assert set(np.unique(voxels(path))) == {0, 1, 2, 3}
    np.testing.assert_array_equal(found.dataobj, voxels(path))
    np.testing.assert_allclose(found.affine, nib.load(path).affine, atol=1e-4)


def test_the_client_is_told_the_labels_and_the_methods(client):
    models = client.get("/info/")["models"]
    assert all(model["labels"] == LABELS for model in models.values())
    assert models["vista_tta"]["config"]["method"][:3] == ["vista", "vista_paper", "none"]
    assert models["vista_tta"]["config"]["model_filename"] == ["model.pt"]


@pytest.mark.parametrize(
    ("bundle", "cases"), [("source_unet", ["d_4d_lps"]), ("sfada_net", ["b_lps"]), ("small", [*IMAGES, "a_ras"])]
)
def test_a_bundle_returns_the_runners_masks(client, root, bundle, cases):
    settings = {"dataset_dir": root / "scans", "sequence_order": ORDER, "cohort#only": sorted(set(cases))}
    if bundle == "small":
        settings["source_bundle"] = root / "unlearnt"
    run("source_unet" if bundle == "small" else bundle, output_dir=root / bundle, **settings)
    estimates = {row["case"]: float(row["reliability"]) for row in table(root / bundle / "cases.csv")}
    for case in cases:
        found, result = client.infer(bundle, IMAGES[case], sequence_order=ORDER)
        assert_same_mask(found, root / bundle / f"masks/{case}.nii.gz")
        assert result["reliability"] == pytest.approx(estimates[case], abs=1e-4)
        assert result["label_names"] == LABELS


def test_the_client_chooses_the_method(client, root):
    """The runner's masks are those of one stream, which second clicks must leave as it is."""
    two = {"dataset_dir": root / "scans", "cohort#only": ["a_ras", "b_lps"]}
    run(root / "unlearnt", output_dir=root / "tent", method="tent", **two)
    for case in ("a_ras", "a_ras", "b_lps", "a_ras"):
        assert_same_mask(client.infer("small", IMAGES[case], method="tent")[0], root / f"tent/masks/{case}.nii.gz")
    assert (masks(root / "tent")["a_ras.nii.gz"] != masks(root / "vista_tta")["a_ras.nii.gz"]).any()


def test_vista_answers_as_the_source_until_it_has_learnt_a_site(client):
    (found, result), (source, plain) = (client.infer(model, "a_ras-t1c") for model in ("vista_tta", "source_unet"))
    np.testing.assert_array_equal(found.dataobj, source.dataobj)
    assert "this is the source model's mask" in result["message"]
    assert plain["message"] == ""


def test_an_adapted_bundle_gives_the_masks_of_its_site(client, root):
    found, result = client.infer("adapted", "a_ras-t1c")
    assert_same_mask(found, root / "vista_tta/masks/a_ras.nii.gz")
    assert "not learnt" not in result["message"]


def test_selection_returns_a_cases_slices_and_their_draft(client, root):
    run(
        "rugs_selection", dataset_dir=root / "scans", budget=4, output_dir=root / "chosen", **{"cohort#only": ["b_lps"]}
    )
    draft, result = client.infer("rugs_selection", "b_lps-t1c", budget=4)
    assert (result["axis"], result["slices"]) == (2, [index for _, index in chosen(root / "chosen")])
    np.testing.assert_array_equal(draft.dataobj, voxels(root / "chosen/drafts/b_lps.nii.gz"))


@pytest.mark.parametrize(("budget", "count"), [(1.0, 1), ("10", 10)])
def test_a_whole_budget_is_a_count_as_slicer_sends_it(client, budget, count):
    assert client.get("/info/")["models"]["rugs_selection"]["config"]["budget"] == "0.05"
    assert len(client.infer("rugs_selection", "a_ras-t1c", budget=budget)[1]["slices"]) == count


def test_an_undeclared_order_gives_no_mask(client):
    with pytest.raises(AssertionError, match="Internal Server Error"):
        client.infer("source_unet", "c_4d")
    client.get("/info/")  # by now the error is in the log
    assert "set sequence_order" in (client.folder / "server.log").read_text()
