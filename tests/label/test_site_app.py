"""Our app's whole loop, over HTTP."""

import shutil

import numpy as np
import psutil
import pytest
import torch

from tests.label.server import serving
from tests.support import chosen, run, save, table, voxels, weights


def test_the_loop(phantoms, tmp_path):
    scans = shutil.copytree(phantoms, tmp_path / "scans", ignore=shutil.ignore_patterns("*-seg.*"))
    files = {path: path.stat().st_mtime_ns for path in scans.rglob("*")}
    command = ["custom_components", "label", "--dataset_dir", "scans", "--output_dir", "site", "--budget", "12"]
    with serving(tmp_path, *command) as client:
        listening = [one.laddr.ip for one in psutil.Process(client.pid).net_connections() if one.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        reply = client.request("GET", "/info/", headers={"Origin": "http://elsewhere.example"})
        assert "access-control-allow-origin" not in reply.headers
        assert sorted(client.get("/datastore/", output="all")["objects"]) == [f"phantom-01{n}" for n in range(3)]

        run("rugs_selection", dataset_dir=scans, budget=12, output_dir=tmp_path / "chosen")
        picks, sample = chosen(tmp_path / "chosen"), client.post("/activelearning/rugs")
        case, slices = picks[0][0], [index for name, index in picks if name == picks[0][0]]
        assert (sample["id"], sample["axis"], sample["slices"]) == (case, 2, slices)
        draft, result = client.infer("draft", case)
        np.testing.assert_array_equal(draft.dataobj, voxels(tmp_path / f"chosen/drafts/{case}.nii.gz"))
        before, result = client.infer("sfada_net", case)
        assert result["slices"] == slices
        assert np.asarray(client.infer("vista_tta", case)[0].dataobj).max() == 3

        run("sfada_net", dataset_dir=scans, output_dir=tmp_path / "unadapted")
        worst = min(table(tmp_path / "unadapted/cases.csv"), key=lambda row: float(row["reliability"]))
        assert client.post("/activelearning/least_reliable")["id"] == worst["case"]
        assert client.train("sfada_net")["status"] == "ERROR"  # nothing was submitted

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

        assert client.train("sfada_net", max_iterations=8)["status"] == "DONE"
        assert client.get("/info/")["train_stats"]["sfada_net"]["annotated"] == len(slices)
        inputs = {"selection": tmp_path / "chosen", "annotations_dir": phantoms / case, "max_iterations": 8}
        run("sfada_net", "adapt", dataset_dir=scans, output_dir=tmp_path / "clean", **inputs)
        torch.testing.assert_close(weights(tmp_path / "site/model"), weights(tmp_path / "clean/bundle"), rtol=0, atol=0)
        run(tmp_path / "clean/bundle", dataset_dir=scans, output_dir=tmp_path / "adapted")
        after = voxels(tmp_path / f"adapted/masks/{case}.nii.gz")
        np.testing.assert_array_equal(client.infer("sfada_net", case)[0].dataobj, after)
        assert (after != before.dataobj).any()

    shutil.rmtree(tmp_path / "site/adaptation")  # as a second, interrupted Train leaves it
    with serving(tmp_path, *command) as client:
        assert client.get("/datastore/")["completed"] == 1
        np.testing.assert_array_equal(client.infer("sfada_net", case)[0].dataobj, after)
    assert files == {path: path.stat().st_mtime_ns for path in scans.rglob("*")}
