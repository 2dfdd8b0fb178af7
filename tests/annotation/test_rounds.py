"""A selection that grows, and the record of what came back."""

import json
import shutil

import numpy as np
import pytest

from custom_components.annotation import (
    Annotations,
    Kept,
    SelectedSlice,
    add_round,
    draft_path,
    read_selection,
    repair_table,
    selection_file,
    write_label_names,
)
from custom_components.annotation.label_file import LabelFile
from custom_components.cases import find_cases
from custom_components.errors import InputError
from tests.annotation.site import Site, guess, only, peak, truth
from tests.support import ROOT, interrupt_after, table, write_case

TRUTH, GUESS, A = truth(), guess(), peak()
B, C = A - 3, A + 2
BLANK = np.zeros_like(TRUTH)


def places(folder):
    return [(item.slice, item.round, item.done) for item in read_selection(folder).slices]


def test_a_round_keeps_what_was_handed_out_and_what_the_user_wrote(site):
    site.hand_out([A])
    first = draft_path(site.folder, "007").read_bytes()
    (site.folder / "selection.csv").write_text(f"Case;Axis;Slice;Done;My note\n7;2;{A};x;hard, ask\n7;2;5;yes;mine\n")
    site.hand_out([B])
    assert places(site.folder) == [(A, 1, True), (5, 1, True), (B, 2, False)]
    rows = [(row["case"], row["done"], row["round"], row["My note"]) for row in table(site.folder / "selection.csv")]
    assert rows == [("007", "x", "1", "hard, ask"), ("007", "yes", "1", "mine"), ("007", "", "2", "")]
    assert draft_path(site.folder, "007").read_bytes() == first


@pytest.mark.parametrize("earlier", [[], [A]])
@pytest.mark.parametrize("step", ["write_json", "write_table"])
def test_a_kill_while_a_round_is_added(site, monkeypatch, step, earlier):
    if earlier:
        site.hand_out(earlier)
    items = [SelectedSlice("007", 2, B), SelectedSlice("007", 2, C)]
    interrupt_after(monkeypatch, selection_file, step, 0)
    with pytest.raises(KeyboardInterrupt):
        add_round(site.folder, items, "brats2023")
    if step == "write_table":
        assert len(places(site.folder)) == len(earlier) + 2
    assert add_round(site.folder, items, "brats2023").rounds == len(earlier) + 1
    assert [int(row["slice"]) for row in table(site.folder / "selection.csv")] == [*earlier, B, C]


def test_a_deleted_row_or_table_comes_back(site):
    site.hand_out([A, B])
    whole = (path := site.folder / "selection.csv").read_bytes()
    for damage in (lambda: path.write_bytes(b"".join(whole.splitlines(keepends=True)[:2])), path.unlink):
        damage()
        assert len(places(site.folder)) == 2
        repair_table(site.folder)
        assert path.read_bytes() == whole


def test_a_round_cannot_change_the_drafts_scheme(site):
    site.hand_out([A])
    with pytest.raises(InputError, match=r"drafts in .* are brats2023"):
        site.hand_out([B], scheme="brats2021")


def test_no_edited_file_is_overwritten(site):
    (path := draft_path(site.folder, "007")).parent.mkdir(parents=True)
    path.write_bytes(b"edited")
    site.hand_out([A])
    assert [one.read_bytes() for one in path.parent.glob(".earlier/*")] == [b"edited"]
    write_label_names(path.parent, "brats2023")
    lines = (labels := path.with_name("itksnap_labels.txt")).read_text().splitlines()
    assert lines[1] == "# ITK-SnAP Label Description File"
    assert [line.split()[0] for line in lines if line[0] != "#"] == ["0", "1", "2", "3"]
    labels.write_text("my colours")
    write_label_names(path.parent, "brats2023")
    assert labels.read_text() == "my colours"


@pytest.mark.parametrize("stored", ["0.1.0", "0.2.0/chain/selection"])
def test_format_1_grows_and_keeps_its_drafts_and_marks(tmp_path, stored):
    for name in ("selection.csv", "selection.json"):
        shutil.copy(ROOT / "tests/stored" / stored / name, tmp_path)
    before = read_selection(tmp_path).slices
    after = add_round(tmp_path, [SelectedSlice("new", 2, 3)], "brats2023").slices
    assert after == [*before, SelectedSlice("new", 2, 3, round=2)]
    assert all(item.draft for item in before)
    assert json.loads((tmp_path / "selection.json").read_text())["format_version"] == 2


@pytest.mark.parametrize("keep", [False, True])
def test_rounds_come_back_into_one_folder(site, keep):
    site.hand_out([A])
    site.hand_in(only(TRUTH, A))
    site.hand_out([B])
    site.mark(A, B)
    site.expect({A: TRUTH}, keep=keep)
    site.hand_in(only(TRUTH, B), draft_path(site.folder, "007", 2).name)
    site.expect({A: TRUTH, B: TRUTH}, keep=keep)


@pytest.mark.parametrize("first", [TRUTH, GUESS, BLANK], ids=["corrected", "right", "erased"])
@pytest.mark.parametrize("second", [TRUTH, GUESS, BLANK], ids=["corrected", "right", "erased"])
def test_work_outlasts_a_file_that_the_next_rounds_replaces(site, first, second):
    site.hand_out([A])
    site.mark(A)
    site.hand_in(only(first, A))
    site.expect({A: first})
    site.hand_out([B])
    site.mark(B)
    site.expect({A: first})
    site.hand_in(only(second, B))
    site.expect({A: first, B: second})
    (site.returned / "007.nii.gz").unlink()
    site.expect({A: first, B: second})


def test_a_blank_file_of_two_open_rounds_must_name_one(site):
    site.hand_out([A])
    site.hand_out([B])
    site.mark(A, B)
    site.hand_in(BLANK)
    assert "007_round1" in site.expect({}).rows[0]["status"]
    site.hand_in(BLANK, "007_round1.nii.gz")
    assert list(site.read().levels["007"]) == [A]


def test_stray_paint_does_not_count_when_its_slice_is_chosen_later(site):
    site.hand_out([A])
    site.hand_in(only(TRUTH, A) + only(guess(shift=2), B))
    site.expect({A: TRUTH})
    site.hand_out([B])
    assert "before this slice was handed out" in site.expect({A: TRUTH}).rows[1]["status"]


def test_a_slice_that_is_corrected_again_replaces_its_earlier_version(site):
    site.hand_out([A])
    site.mark(A)
    digests = []
    for levels in (TRUTH, guess(shift=-1), TRUTH, BLANK, GUESS):
        site.hand_in(only(levels, A))
        digests.append(site.expect({A: levels}).digest("007"))
    assert (len(set(digests)), digests[0], site.read().digest("Zoë")) == (4, digests[2], "")


def test_a_slice_that_is_put_in_the_record_beats_the_files_before_it(site):
    site.hand_out([A])
    site.hand_in(only(guess(shift=-1), A))
    site.read()
    for index in (A, C):
        Kept(site.root / "site/kept").put("007", index, TRUTH[..., index], "first")
    site.mark(A)
    site.expect({A: TRUTH, C: TRUTH})


def test_unchanged_files_are_not_read_again(site, monkeypatch):
    site.hand_out([A])
    site.hand_in(only(TRUTH, A))
    site.read()
    monkeypatch.delattr(LabelFile, "__init__")
    site.expect({A: TRUTH})


def test_a_removed_scan_stops_nothing_and_loses_nothing(site):
    site.hand_out([A])
    site.hand_in(only(TRUTH, A))
    site.read()
    site.cases, cases = site.cases[1:], site.cases
    annotations = site.expect({})
    assert (annotations.rows[0]["status"], annotations.missing) == ("its scan is no longer in dataset_dir", [])
    site.cases = cases
    site.expect({A: TRUTH})


@pytest.mark.parametrize("was_read", [False, True])
def test_annotations_stay_with_the_scan_that_they_were_made_on(site, was_read):
    site.hand_out([A])
    site.hand_in(only(TRUTH, A))
    if was_read:
        site.read()
    site.scans["007"] = "second"
    assert site.expect({}).rows[0]["status"] == "its scan has been replaced"
    assert read_selection(site.folder).pairs(site.scans) == []
    site.hand_out([A], guess(shift=2))
    site.mark(A)
    site.expect({})
    site.hand_in(only(later := guess(shift=3), A), "007_round2.nii.gz")
    site.expect({A: later})
    site.scans["007"] = "first"
    site.expect({A: TRUTH})


def test_painting_follows_the_files_own_slice_order(tmp_path):
    site = Site(tmp_path, lambda image: image.as_reoriented([[0, -1], [1, 1], [2, -1]]))
    site.hand_out([39 - A])
    simulated = write_case(tmp_path / "full", "007-{}.nii.gz")
    annotations = Annotations(find_cases(tmp_path / "data"), [(read_selection(site.folder), simulated)])
    assert annotations.is_simulated
    painted = annotations.paint("007", GUESS, site.geometry)
    np.testing.assert_array_equal(painted, GUESS - only(GUESS, A) + only(TRUTH, A))
    np.testing.assert_array_equal(annotations.paint("Zoë", GUESS, site.geometry), guess())


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_exactly_the_finished_slices_count(site, seed):
    """The annotator works on any round's draft, saves under any name, and tidies files away."""
    rng, free = np.random.default_rng(seed), [A, B, C, A - 5, 8, 35]
    rounds, finished = [], {}
    for step in range(14):
        action = rng.choice(["round", "annotate", "annotate", "remove"]) if rounds else "round"
        if action == "round" and free:
            rounds.append([free.pop(rng.integers(len(free))) for _ in range(2)])
            site.hand_out(rounds[-1])
        elif action == "annotate":
            number = rng.integers(len(rounds))
            index = rng.choice(rounds[number]).item()
            finished[index] = [TRUTH, guess(shift=-1), BLANK][rng.integers(3)]
            levels = sum(only(finished.get(at, GUESS), at) for at in rounds[number])
            name = rng.choice(["007", f"007_v{step}"]) if levels.any() else f"007_round{number + 1}"
            site.hand_in(levels, f"{name}.nii.gz")
            site.mark(index)
        elif files := sorted(site.returned.iterdir()):
            files[rng.integers(len(files))].unlink()
        site.expect(finished)


def test_what_came_back_for_release_0_2_0_still_counts(phantoms):
    chain = ROOT / "tests/stored/0.2.0/chain"
    annotations = Annotations(find_cases(phantoms), [(read_selection(chain / "selection"), chain / "annotations")])
    assert not annotations.problems
    assert {name: sorted(planes) for name, planes in annotations.levels.items()} == {
        "phantom-011": [21, 25],
        "phantom-012": [29],
    }
    assert annotations.rows[4]["status"] == "empty in its file, and not marked done"
