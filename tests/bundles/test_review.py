"""The review page's server, without a browser. ``tests/browser`` has the page."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import filelock
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from custom_components.cases.schemes import encode
from custom_components.errors import InputError
from custom_components.files import digest
from custom_components.review.command import review
from custom_components.review.routes import create_app
from custom_components.review.site import ReviewedSite
from custom_components.review.slices import from_runs, to_runs
from custom_components.sites.run_folder import LOCK
from custom_components.tables import write_table
from tests.preparation.exports import SECRETS, write_examination
from tests.support import NAMES_2023, ROOT, chosen, phantom, run, save, table, voxels, write_case


class Page:
    """Makes the page's requests."""

    def __init__(self, folder, dataset_dir=None):
        self.site = ReviewedSite(Path(folder), dataset_dir)
        self.client = create_app("token", lambda: self.site).test_client()

    def ask(self, path, method="GET", status=200, **body):
        answer = self.client.open(f"/token/api/{path}", method=method, json=body or None)
        assert answer.status_code == status, answer.text
        return answer.json if answer.is_json else answer.data

    def rows(self):
        return {row["case"]: row for row in self.ask("worklist")["cases"]}

    def case(self, name, status=200):
        return self.ask(f"cases/{digest(name)}", status=status)

    def volume(self, name, kind):
        facts = self.case(name)
        content = self.ask(f"cases/{facts['id']}/volumes/{kind}?mask={facts['subject'][0]}")
        header, whole = json.loads(content[:256]), np.zeros(facts["shape"])
        box = tuple(slice(start, start + size) for start, size in zip(header["start"], header["size"], strict=True))
        whole[box] = np.frombuffer(content[256:], f"<u{header['bytes']}").reshape(header["size"], order="F")
        return whole

    def review(self, name, decision, comment="", seen=None, status=200):
        seen = seen or self.case(name)
        body = {"revision": seen["review"]["revision"], "subject": seen["subject"]}
        return self.ask(f"cases/{seen['id']}/review", "PUT", status, decision=decision, comment=comment, **body)

    def draw(self, name, index, plane, done=True, seen=None, status=200):
        seen = seen or self.case(name)
        revision = next((one["revision"] for one in seen["slices"] if one["slice"] == index), "")
        body = {"runs": to_runs(plane), "done": done, "revision": revision, "scan": seen["subject"][1]}
        return self.ask(f"cases/{seen['id']}/slices/{index}", "PUT", status, **body)


def column(path, name):
    return {row["case"]: row[name] for row in table(Path(path, "cases.csv"))}


def square(level, side=6):
    plane = np.zeros((40, 48), np.uint8)
    plane[15 : 15 + side, 20 : 20 + side] = level
    return plane


@pytest.fixture(scope="module")
def made(tmp_path_factory, trained):
    """A segmentation and a waiting chain of one patient's two visits and another patient, made with relative paths."""
    root = tmp_path_factory.mktemp("made")
    for seed, name in enumerate(("sub-1_ses-1", "sub-1_ses-2", "b")):
        write_case(root / "scans" / name, f"{name}-{{}}.nii.gz", scheme=None, seed=11 - seed)
    with contextlib.chdir(root):
        run("source_unet", dataset_dir="scans", output_dir="out", source_bundle=trained / "bundle")
        quick = {"volume_bundle": trained / "bundle", "method": "none", "max_iterations": 2}
        run("site_adaptation", "workflow", dataset_dir="scans", output_dir="site", **quick)
    return root, quick


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made[0] / "out", tmp_path / "out")


@pytest.fixture
def chain(made, tmp_path):
    return shutil.copytree(made[0] / "site", tmp_path / "site")


@pytest.fixture
def segment(made, trained):
    def again(**settings):
        given = {"dataset_dir": made[0] / "scans", "output_dir": "out", "source_bundle": trained / "bundle"}
        run("source_unet", **given | settings)

    return again


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/token/", {}, 200),
        ("/token/page/main.js", {"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ("/", {}, 403),
        ("/tokem/api/worklist", {}, 403),
        ("/tökén/", {}, 403),
        ("/api/worklist?token=token", {}, 403),
        ("/token/api/worklist", {"Host": "other.example"}, 403),
        ("/token/api/worklist", {"Host": "127.0.0.1.other.example"}, 403),
        ("/token/api/worklist", {"Origin": "http://localhost:9000"}, 403),
        ("/token/api/worklist", {"Origin": "null"}, 403),
        ("/token/page/../routes.py", {}, 404),
        ("/token/api/cases/b", {}, 404),
        (f"/token/api/cases/{digest('b')}/volumes/run.json", {}, 404),
    ],
)
def test_only_the_page_is_answered_and_only_with_the_site(made, path, headers, status):
    with Page(made[0] / "out").client.get(path, headers=headers) as answer:
        assert answer.status_code == status
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'self'")


def test_the_page_gets_the_voxels_of_the_files(out):
    page, (image, *_) = Page(out), phantom(9)
    assert np.array_equal(encode(page.volume("b", "mask").astype(int), "brats2023"), voxels(out / "masks/b.nii.gz"))
    assert np.array_equal(page.volume("b", "uncertainty"), voxels(out / "uncertainty/b.nii.gz"))
    shown = page.volume("b", "FLAIR")
    assert np.array_equal(shown > 0, image[3] != 0)
    assert np.allclose(shown / shown.max(), image[3] / image[3].max(), atol=1e-4)


def test_sequences_in_one_file_are_told_apart(segment):
    image, _, affine = phantom(9)
    save(Path("four/b.nii.gz"), np.stack(image[[3, 0, 1, 2]], axis=-1), affine)
    segment(dataset_dir="four", sequence_order="FLAIR,T1,T1c,T2")
    page = Page("out")
    for sequence, expected in zip(("T1", "T1c", "T2", "FLAIR"), image, strict=True):
        shown = page.volume("b", sequence)
        assert np.allclose(shown / shown.max(), expected / expected.max(), atol=1e-4)


def test_a_review_reaches_the_table_and_outlasts_runs_until_the_mask_changes(out, segment):
    before, page = table(out / "cases.csv"), Page(out)
    assert any(row[key].startswith("-") for row in before for key in row if "change" in key)
    page.review("b", "accepted", 'Fine, "mostly";\nsee ö')
    after = table(out / "cases.csv")
    assert [row | dict.fromkeys(("decision", "comment", "decided"), "") for row in after] == before
    assert column(out, "comment")["b"] == 'Fine, "mostly";\nsee ö'

    segment(overwrite=True)
    assert column(out, "decision") == {"b": "accepted", "sub-1_ses-1": "", "sub-1_ses-2": ""}
    assert not (out / "kept").exists()
    seen, mask = page.case("b"), nib.load(out / "masks/b.nii.gz")
    save(out / "masks/b.nii.gz", np.zeros(mask.shape, np.uint8), mask.affine)
    assert page.rows()["b"]["outdated"] and page.case("b")["is_edited"]
    page.review("b", "accepted", seen=seen, status=409)
    page.ask(f"cases/{seen['id']}/volumes/mask?mask={seen['subject'][0]}", status=409)
    segment()
    assert column(out, "decision")["b"] == "outdated (was accepted)"
    page.review("b", "rejected")
    assert column(out, "decision")["b"] == "rejected"


def test_a_table_that_was_edited_or_cannot_be_read_loses_nothing(out):
    (out / "cases.csv").write_text(edited := "My notes\ncase;mine\nb;ask Ann\n")
    Page(out).review("b", "accepted")
    assert (column(out, "mine"), column(out, "decision")) == ({"b": "ask Ann"}, {"b": "accepted"})
    assert (out / "kept/1/cases.csv").read_text() == edited
    (out / "cases.csv").write_text("nonsense")
    page = Page(out)
    assert "not yet in cases.csv" in page.review("b", "rejected")["warning"]
    assert page.rows()["b"]["decision"] == "rejected"


def test_a_stale_tab_and_bad_requests_change_nothing(chain):
    page = Page(chain)
    seen = page.case("b")
    page.review("b", "accepted")
    page.review("b", "rejected", seen=seen, status=409)
    page.review("b", "perhaps", status=400)
    page.review("b", "", "x" * 2001, status=400)
    saved = page.draw("b", 3, square(1), done=False)
    assert page.draw("b", 3, square(1), done=False, seen=seen) == saved  # a repeated request
    page.draw("b", 3, square(2), seen=seen, status=409)
    page.ask(f"cases/{seen['id']}/slices/3", "DELETE", 409, revision="")
    for index, plane in ((3, square(4)), (3, square(1)[1:]), (40, square(1))):
        page.draw("b", index, plane, status=400)
    page.ask(f"cases/{seen['id']}/slices/3", "PUT", 400, runs="")
    assert saved in page.case("b")["slices"] and page.rows()["b"]["decision"] == "accepted"


def test_a_mask_is_never_shown_over_other_scans(made, segment, tmp_path):
    shutil.copytree(made[0] / "scans", "scans")
    segment(dataset_dir="scans")
    Path("scans").rename("moved")
    assert b"--dataset_dir" in Page("out").case("b", 422)
    page = Page("out", "moved")
    assert page.case("b")["shape"] == [40, 48, 40]
    write_case(tmp_path / "moved" / "b", "b-{}.nii.gz", scheme=None, seed=1)
    assert b"have changed" in page.case("b", 422)


def test_a_folder_that_did_not_note_its_scans_opens(made, out):
    (out / ".site/sources.json").unlink()
    record = json.loads((out / "run.json").read_text())
    del record["working_dir"]
    (out / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="--dataset_dir"):
        Page(out)
    with contextlib.chdir(made[0]):
        assert Page(out).case("b")["sequences"] == ["T1", "T1c", "T2", "FLAIR"]


def test_drawn_slices_are_the_annotations_that_files_would_be(made, chain):
    by_file, page = shutil.copytree(chain, "by_file"), Page(chain / "vista")
    for name, index in chosen(chain / "selection"):
        draft = nib.load(chain / f"selection/drafts/{name}.nii.gz")
        (one,) = page.case(name)["slices"]
        plane = from_runs(one["runs"], (40, 48))
        assert np.array_equal(encode(plane, "brats2023"), draft.dataobj[..., index])
        plane[18:21, 22:25] = 3
        page.draw(name, index, plane)
        page.draw(name, index, square(1), done=False)
        returned = np.zeros(draft.shape, np.uint8)
        returned[..., index] = encode(plane, "brats2023")
        save(Path(by_file, "annotations", f"{name}.nii.gz"), returned, draft.affine)
    assert {one["state"] for one in Page(by_file).ask("worklist")["chain"]["slices"]} == {"done"}
    assert {one["state"] for one in page.ask("worklist")["chain"]["slices"]} == {"changed"}
    assert page.ask("worklist")["chain"]["is_new"]

    for folder in (chain, by_file):
        run("site_adaptation", "workflow", dataset_dir=made[0] / "scans", output_dir=str(folder), **made[1])
    for name in ("annotations.csv", "final/masks/b.nii.gz", "adaptation/bundle/models/model.pt"):
        assert (chain / name).read_bytes() == Path(by_file, name).read_bytes()
    described = page.ask("worklist")["chain"]
    assert described["verdict"]["annotated"] == 3 and not described["is_new"]
    page.review("b", "accepted")
    assert column(chain, "decision")["b"] == column(chain / "final", "decision")["b"] == "accepted"


def test_the_page_works_while_a_run_holds_the_folder(chain):
    record = json.loads((chain / "run.json").read_text())
    record["settings"] |= {"overwrite": True, "redo": True, "round": 7}
    (chain / "run.json").write_text(json.dumps(record | {"status": "running"}))
    with filelock.FileLock(chain / LOCK):
        page = Page(chain)
        assert page.ask("status")["state"] == "running"
        page.review("b", "accepted")
        page.draw("b", 3, square(1))
        page.ask("run", "POST", 409, next_round=False)
    assert page.ask("status")["state"] == "stopped"
    config, working_dir = page.site.chain.next_run(None, next_round=True)
    assert [config[key] for key in ("overwrite", "redo", "round", "max_iterations")] == [False, False, 2, 2]
    assert (working_dir / config["dataset_dir"] / "b").is_dir()


@pytest.mark.slow
def test_a_dicom_export_is_annotated_and_adapted_without_a_patients_name(made):
    write_examination(Path("Zywicki", "export"))
    run("site_adaptation", "workflow", dataset_dir="Zywicki", output_dir="site", **made[1])
    page = Page("site")
    (name,) = page.rows()
    assert page.volume(name, "FLAIR").any()
    shutil.copytree("site/vista/dicom", "site/annotations/returned")  # the model's SEG, as a viewer would return it
    marks = Path("site/selection/selection.csv")
    write_table(marks, list(table(marks)[0]), [row | {"done": "yes"} for row in table(marks)])
    facts = page.case(name)
    assert facts["slices"][0]["state"] == "done" and not page.ask("worklist")["chain"]["problems"]
    plane = np.zeros(facts["shape"][:2], np.uint8)
    plane[20:26, 30:34] = 3
    page.draw(name, facts["slices"][0]["slice"], plane)
    with contextlib.closing(page.site.job):
        page.ask("run", "POST", next_round=False)
        while (status := page.ask("status"))["state"] == "running":
            time.sleep(0.2)
    assert status["state"] == "finished", status
    index = facts["slices"][0]["slice"]
    assert np.array_equal(page.volume(name, "mask")[..., -1 - index if facts["flipped"][2] else index], plane)
    texts = [str(page.ask("worklist")), str(page.case(name)), Path("site/.site/job.log").read_text(encoding="utf-8")]
    texts += [path.read_text(encoding="utf-8") for path in Path("site").rglob("*.json") if "prepared" not in path.parts]
    assert not [secret for secret in SECRETS for text in texts if secret in text.lower()]


@pytest.mark.slow
def test_raw_scans_are_shown_as_they_were_prepared(segment):
    image, _, affine = phantom(9, 2)
    for sequence, volume in zip(NAMES_2023, image, strict=True):
        save(Path(f"raw/b-{sequence}.nii.gz"), np.roll(volume, 4 * (sequence == "t2f"), axis=1), affine)
    segment(dataset_dir="raw")
    shown, raw = Page("out").volume("b", "FLAIR"), voxels("raw/b-t2f.nii.gz")
    assert np.corrcoef(shown.ravel(), image[3].ravel())[0, 1] > 0.97 > np.corrcoef(shown.ravel(), raw.ravel())[0, 1]


def test_the_command_names_what_it_cannot_open(made, trained):
    with pytest.raises(InputError, match=r"holds no run\.json"):
        review(made[0])
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="--port"):
        review(made[0] / "out", port=taken.getsockname()[1])
    for folder, message in ((trained, "holds no masks"), (ROOT / "tests/stored/0.2.0/chain", "repeat the command")):
        with pytest.raises(InputError, match=message):
            ReviewedSite(folder)


def test_the_server_starts_without_torch():
    code = "import sys; from custom_components.__main__ import load; load('review'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9)), elements=st.integers(0, 3)))
def test_runs_give_the_plane_back(plane):
    assert np.array_equal(from_runs(to_runs(plane), plane.shape), plane)
