"""Our app's whole loop, over HTTP."""

import shutil

import numpy as np
import psutil
import pytest

from tests.label.server import serving
from tests.support import ROOT, chosen, run, save, table, voxels, write_case


def test_the_loop(phantoms, tmp_path):
    scans = shutil.copytree(phantoms, tmp_path / "scans", ignore=shutil.ignore_patterns("*-seg.*"))
    files = {path: path.stat().st_mtime_ns for path in scans.rglob("*")}
    command = ["custom_components", "label", "--dataset_dir", "scans", "--output_dir", "site", "--budget", "6"]
    command += ["--volume_bundle", model := ROOT / "tests/stored/0.2.0/trained"]
    chain = {"dataset_dir": scans, "volume_bundle": model, "budget": 6, "output_dir": tmp_path / "chain"}
    run("site_adaptation", "workflow", **chain)
    with serving(tmp_path, *command) as client:
        listening = [one.laddr.ip for one in psutil.Process(client.pid).net_connections() if one.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        reply = client.request("GET", "/info/", headers={"Origin": "http://elsewhere.example"})
        assert "access-control-allow-origin" not in reply.headers
        assert sorted(client.get("/datastore/", output="all")["objects"]) == [f"phantom-01{n}" for n in range(3)]

        picks, sample = chosen(tmp_path / "chain/selection"), client.post("/activelearning/rugs")
        case, slices = picks[0][0], [index for name, index in picks if name == picks[0][0]]
        assert (sample["id"], sample["axis"], sample["slices"]) == (case, 2, slices)
        draft, result = client.infer("draft", case)
        np.testing.assert_array_equal(draft.dataobj, voxels(tmp_path / f"chain/selection/drafts/{case}.nii.gz"))
        before, result = client.infer("adapted", case)
        assert result["slices"] == slices
        np.testing.assert_array_equal(before.dataobj, voxels(tmp_path / f"chain/vista/masks/{case}.nii.gz"))

        worst = min(table(tmp_path / "chain/vista/cases.csv"), key=lambda row: float(row["reliability"]))
        assert client.post("/activelearning/least_reliable")["id"] == worst["case"]
        assert client.train("adapted")["status"] == "ERROR"  # nothing was submitted

        truth = voxels(phantoms / case / f"{case}-seg.nii.gz")
        with pytest.raises(AssertionError, match="cannot be trained on"):
            client.submit(case, save(tmp_path / "wrong.nii.gz", 9 * truth, before.affine))
        assert client.get("/datastore/")["completed"] == 0
        assert (tmp_path / f"site/studies/labels/unusable/{case}.nii.gz").exists()
        # Nonsense off the chosen slices, and the values in the order of the client's own segments.
        spoilt = np.array([0, 2, 3, 1], np.uint8)[np.where(np.isin(np.arange(40), slices), truth, 3)]
        names = [
            {"name": name, "idx": idx}
            for idx, name in enumerate(("enhancing tumour", "non-enhancing core", "oedema"), 1)
        ]
        assert (
            client.submit(case, save(tmp_path / "label.nii.gz", spoilt, before.affine), label_info=names)["slices"]
            == slices
        )
        assert client.post("/activelearning/rugs")["id"] == next(name for name, _ in picks if name != case)

        assert client.train("adapted", max_iterations=8)["status"] == "DONE"
        assert client.get("/info/")["train_stats"]["adapted"]["annotated"] == len(slices)
        assert "annotate more cases" in client.get("/info/")["train_stats"]["adapted"]["verdict"]["sentence"]
        after = np.where(np.isin(np.arange(40), slices), truth, before.dataobj)
        np.testing.assert_array_equal(client.infer("adapted", case)[0].dataobj, after)
        np.testing.assert_array_equal(client.infer("vista_tta", case)[0].dataobj, before.dataobj)
        assert (after != before.dataobj).any()
        assert files == {path: path.stat().st_mtime_ns for path in scans.rglob("*")}

    write_case(scans, "later-{}.nii.gz", scheme=None)
    with serving(tmp_path, *command) as client:
        assert client.get("/datastore/")["completed"] == 1
        np.testing.assert_array_equal(client.infer("adapted", case)[0].dataobj, after)
        assert client.infer("draft", "later")[1]["slices"]
