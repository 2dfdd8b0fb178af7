"""Our app's whole loop, over HTTP."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pytest

from custom_components.errors import InputError
from custom_components.files import read_json
from custom_components.label_app.site import ServedSite
from custom_components.label_app.training import TrainingStats
from custom_components.workflows.progress import watching
from tests.label.server import serving
from tests.support import ROOT, chosen, save, table, voxels, write_case


def test_the_loop(phantoms, tmp_path):
    scans = shutil.copytree(phantoms, tmp_path / "scans", ignore=shutil.ignore_patterns("*-seg.*"))
    files = {path: path.stat().st_mtime_ns for path in scans.rglob("*")}
    command = ["custom_components", "label", "--dataset_dir", "scans", "--output_dir", "site", "--budget", "6"]
    command += ["--volume_bundle", ROOT / "tests/stored/0.2.0/trained"]
    with serving(tmp_path, *command) as client:
        listening = [one.laddr.ip for one in psutil.Process(client.pid).net_connections() if one.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        reply = client.request("GET", "/info/", headers={"Origin": "http://elsewhere.example"})
        assert "access-control-allow-origin" not in reply.headers
        assert sorted(client.get("/datastore/", output="all")["objects"]) == [f"phantom-01{n}" for n in range(3)]

        picks, sample = chosen(tmp_path / "site/selection"), client.post("/activelearning/rugs")
        case, slices = picks[0][0], [index for name, index in picks if name == picks[0][0]]
        assert (sample["id"], sample["axis"], sample["slices"]) == (case, 2, slices)
        assert sample["PatientID"] == f"{case} T1c: correct " + "; ".join(f"S {4 * index:.1f} mm" for index in slices)
        again = client.post("/activelearning/rugs", sequence="FLAIR", same_case=True)
        assert (again["id"], list(again["sequences"])) == (case, ["T1", "T1c", "T2", "FLAIR"])
        for shown, name in ((sample, "t1c"), (again, "t2f")):
            original = nib.load(scans / case / f"{case}-{name}.nii.gz")
            np.testing.assert_allclose(voxels(shown["path"]), original.dataobj)
            np.testing.assert_array_equal(nib.load(shown["path"]).affine, original.affine)
        draft, result = client.infer("draft", case)
        np.testing.assert_array_equal(draft.dataobj, voxels(tmp_path / f"site/selection/drafts/{case}.nii.gz"))
        assert next(iter(client.get("/info/")["models"])) == "to_correct"
        marked, result = client.infer("to_correct", case)
        marker = np.asarray(marked.dataobj) == result["label_names"]["slices to correct"]
        assert np.flatnonzero(marker.any(axis=(0, 1))).tolist() == sorted(slices)
        np.testing.assert_array_equal(np.where(marker, 0, marked.dataobj), draft.dataobj)
        before, result = client.infer("adapted", case)
        assert result["slices"] == slices
        np.testing.assert_array_equal(before.dataobj, voxels(tmp_path / f"site/vista/masks/{case}.nii.gz"))

        worst = min(table(tmp_path / "site/vista/cases.csv"), key=lambda row: float(row["reliability"]))
        assert client.post("/activelearning/least_reliable")["id"] == worst["case"]
        with pytest.raises(InputError, match="no case with chosen slices has a submitted label"):
            ServedSite(read_json(tmp_path / "site/app/settings.json")).adapt(None)

        truth = voxels(phantoms / case / f"{case}-seg.nii.gz")
        with pytest.raises(AssertionError, match="cannot be trained on"):
            client.submit(case, save(tmp_path / "wrong.nii.gz", 9 * truth, before.affine))
        assert client.get("/datastore/")["completed"] == 0
        assert (tmp_path / f"site/studies/labels/unusable/{case}.nii.gz").exists()
        client.submit(case, Path(marked.get_filename()))
        np.testing.assert_array_equal(client.infer("draft", case)[0].dataobj, draft.dataobj)  # without the marker
        # Nonsense off the chosen slices, and the values in the order of the client's own segments.
        spoilt = np.array([0, 2, 3, 1], np.uint8)[np.where(np.isin(np.arange(40), slices), truth, 3)]
        spoilt[marker & (truth == 0)] = 4
        names = [
            {"name": name, "idx": idx}
            for idx, name in enumerate(("enhancing tumour", "non-enhancing core", "oedema", "slices to correct"), 1)
        ]
        assert (
            client.submit(case, save(tmp_path / "label.nii.gz", spoilt, before.affine), label_info=names)["slices"]
            == slices
        )
        assert client.post("/activelearning/rugs")["id"] == next(name for name, _ in picks if name != case)

        assert client.train("adapted", max_iterations=8.0)["status"] == "DONE"
        stats = client.get("/info/")["train_stats"]["adapted"]
        assert (stats["epoch"], stats["total_epochs"]) == (100, 100)
        assert client.get("/info/")["train_stats"]["adapted"]["annotated"] == len(slices)
        assert "annotate more cases" in client.get("/info/")["train_stats"]["adapted"]["verdict"]["sentence"]
        after = np.where(np.isin(np.arange(40), slices), truth, before.dataobj)
        np.testing.assert_array_equal(client.infer("adapted", case)[0].dataobj, after)
        np.testing.assert_array_equal(client.infer("vista_tta", case)[0].dataobj, before.dataobj)
        assert (after != before.dataobj).any()
        assert files == {path: path.stat().st_mtime_ns for path in scans.rglob("*")}

    write_case(scans, "later-{}.nii.gz")
    with serving(tmp_path, *command) as client:
        assert client.get("/datastore/")["completed"] == 1
        np.testing.assert_array_equal(client.infer("adapted", case)[0].dataobj, after)
        assert client.infer("draft", "later")[1]["slices"]

    site, bar = ServedSite(read_json(tmp_path / "site/app/settings.json")), []
    for name in site.slices().keys() - {"later"}:
        site.submit(name, phantoms / name / f"{name}-seg.nii.gz", ())
    site.submit("later", scans / "later-seg.nii.gz", ())
    with watching(lambda *_: bar.append(TrainingStats(site.path / "app").read()["epoch"])):
        stats = site.adapt(8)
    assert bar == sorted(bar)
    assert len({percent for percent in bar if percent <= 80}) > 4
    assert stats["best_metric"] == stats["verdict"]["after" if stats["verdict"]["use_after"] else "before"] > 0
