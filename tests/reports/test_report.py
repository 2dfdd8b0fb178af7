import html
import io
import json
import re
import shutil
from urllib.parse import unquote

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from custom_components.reports import case_figure
from custom_components.reports.links import for_parent
from custom_components.sites import Site
from custom_components.sites.prepared import PreparedScans
from tests.support import ROOT, run, save, table, voxels

SMALL = ROOT / "tests/stored/0.2.0/trained"


def linked(page, text=None):
    addresses = re.findall(r'href="([^#"][^"]*)"', text or page.read_text(encoding="utf-8"))
    return {(page.parent / unquote(html.unescape(address))).resolve() for address in addresses}


def test_each_plane_outlines_the_tumour_on_its_own_side():
    """It lies to the patient's right, in front and high up, which is top left in every plane."""
    levels = np.zeros((40, 40, 20), np.uint8)
    levels[26:36, 26:36, 13:18] = 3
    image = np.random.default_rng(0).uniform(1, 1.01, (4, *levels.shape)).astype(np.float32)
    image[:, ::3, 0] = 3
    content, captions = case_figure(image, (1, 1, 2), {"after": levels}, {})
    assert captions == [f"{name}, {plane}" for name in ("T1c", "FLAIR") for plane in ("axial", "coronal", "sagittal")]
    sheet = np.asarray(Image.open(io.BytesIO(content)), int)
    for panel in (panel for row in np.split(sheet, 2) for panel in np.split(row, 3, axis=1)):
        orange = panel[..., 0] - panel[..., 2] > 80
        points = np.argwhere(orange)
        assert points.mean(axis=0) / len(panel) == pytest.approx([0.25, 0.25], abs=0.02)
        assert np.ptp(points, axis=0) / len(panel) == pytest.approx([0.245, 0.245], abs=0.02)
        assert not orange[tuple(points.mean(axis=0).astype(int))]


def test_the_preparation_report_embeds_its_pictures(tmp_path):
    store = PreparedScans(tmp_path)
    store.save(store.new_record("case", facts={"sequences": {}, "reference": "T1c", "brain_ml": 1200}))
    Image.new("RGB", (8, 8)).save(store.case_file("case", ".webp"))
    store.write_views()
    assert '<img src="data:image/webp;base64,' in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def root(phantoms, tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    shutil.copytree(phantoms, root / "scans #1 & 5%")
    segment(root, root / "out")
    return root


def segment(root, output_dir):
    scans = root / "scans #1 & 5%"
    run("source_unet", "inference", "evaluate", dataset_dir=scans, source_bundle=SMALL, output_dir=output_dir)


def test_links_lead_to_the_files_also_from_a_chains_folder(root):
    page = root / "out/report.html"
    files = {*root.glob("out/*/*.nii.gz"), *root.glob("out/*.csv"), *root.glob("scans*/*/*-t*.nii.gz")}
    assert len(files) == 20
    assert linked(page) == linked(root / page.name, for_parent(page.read_bytes(), "out").decode()) == files


def test_records_without_lesions_open_and_are_completed(root, tmp_path):
    site = Site(shutil.copytree(root / "out", tmp_path / "out"))
    today = {name: table(site.path / name) for name in ("cases.csv", "metrics.csv")}
    records = site.records()
    for record in [*records, json.loads(json.dumps(records[0])) | {"case": "removed"}]:
        del record["lesions"]
        for region, scores in record["scores"]["after"].items():
            record["scores"]["after"][region] = {key: value for key, value in scores.items() if "lesion" not in key}
        site.save(record | {"panels": ["T1c", "FLAIR", "Mask"]})
    shutil.copy(site.case_file(records[0]["case"], ".webp"), site.case_file("removed", ".webp"))
    segment(root, site.path)
    assert table(site.path / "cases.csv")[:3] == today["cases.csv"]
    assert [row["lesions"] for row in table(site.path / "cases.csv")] == ["1", "1", "1", ""]
    assert table(site.path / "metrics.csv")[:9] == today["metrics.csv"]
    assert {row["lesion_dice"] for row in table(site.path / "metrics.csv")[9:]} == {""}
    assert site.records()[0]["panels"][-1] == "Uncertainty"


def test_the_annotators_page_has_viewers_numbers_and_no_internals(phantoms, tmp_path):
    run("rugs_selection", dataset_dir=phantoms, source_bundle=SMALL, budget=2, output_dir=tmp_path / "out")
    page = tmp_path / "out/report.html"
    text = page.read_text(encoding="utf-8")
    for row in table(page.with_name("selection.csv")):
        assert f"Slice {int(row['slice']) + 1} in ITK-SNAP; S {4 * int(row['slice']):.1f} mm in 3D Slicer" in text
        assert {
            tmp_path / f"out/workspaces/{row['case']}.itksnap",
            tmp_path / f"out/drafts/{row['case']}.nii.gz",
        } <= linked(page)
    assert all(path.exists() for path in linked(page))
    assert not re.search(r"rugs|seed|budget|torch", re.sub(r'src="[^"]*"', "", text))


def test_the_chain_names_a_draft_that_was_saved_in_place(phantoms, tmp_path, capsys):
    settings = {"dataset_dir": phantoms, "volume_bundle": SMALL, "method": "none", "budget": 1}
    run("site_adaptation", "workflow", output_dir=tmp_path, **settings)
    assert all(path.exists() for path in linked(tmp_path / "report.html"))
    assert "changed in place" not in capsys.readouterr().out
    (draft,) = tmp_path.glob("selection/drafts/*.nii.gz")
    save(draft, voxels(draft).clip(max=2), nib.load(draft).affine)
    run("site_adaptation", "workflow", output_dir=tmp_path, **settings)
    assert f"{draft} was changed in place" in capsys.readouterr().out
