"""What annotators really send back is used rightly, or refused by name."""

import shutil
import unicodedata

import nibabel as nib
import numpy as np
import pytest
import SimpleITK

from custom_components.annotation import draft_path
from custom_components.cases.schemes import encode
from tests.annotation.site import AFFINE, Site, guess, only, peak, truth
from tests.annotation.test_round_trip import write_segments
from tests.support import save, voxels

TRUTH, GUESS, A = truth(), guess(), peak()
B, C, CLEAR = A - 3, A + 2, 8
BLANK = np.zeros_like(TRUTH)


def statuses(annotations):
    return {row["slice"]: row["status"] for row in annotations.rows}


@pytest.mark.parametrize("beside_scans", [False, True])
def test_an_empty_slice_counts_only_if_marked(site, beside_scans):
    site.hand_out([A, B, C, CLEAR])
    site.returned = site.root / "data" if beside_scans else site.returned
    site.hand_in(BLANK, "007-seg.nii.gz")
    site.expect({})
    site.hand_in(only(TRUTH, A), "007-seg.nii.gz")
    assert statuses(site.expect({A: TRUTH}))[B] == "empty in its file, and not marked done"
    site.mark(B, CLEAR)
    site.expect({A: TRUTH, B: BLANK, CLEAR: BLANK})
    site.mark(B, text="")
    site.expect({A: TRUTH, CLEAR: BLANK})


@pytest.mark.parametrize("keep", [False, True])
def test_an_earlier_selections_file_is_not_background_on_new_slices(site, keep):
    site.hand_in(only(TRUTH, A, C))
    site.hand_out([A, B])
    site.expect({A: TRUTH}, keep=keep)
    site.mark(B)
    assert "no file was made from its draft" in statuses(site.expect({A: TRUTH}, keep=keep))[B]


def test_two_files_may_share_the_work(site):
    site.hand_out([A, B])
    site.hand_in(only(TRUTH, A))
    site.hand_in(only(TRUTH, B), "007_more.nii.gz")
    site.mark(A, B)
    site.expect({A: TRUTH, B: TRUTH})


def exported(values):
    """As Slicer does without a colour table."""
    return np.searchsorted(np.unique(values), values).astype(np.uint8)


@pytest.mark.parametrize("source", [GUESS, TRUTH], ids=["unedited", "edited"])
@pytest.mark.parametrize("classes", [(0, 1, 3, 3), (0, 1, 1, 1), (0, 2, 2, 3), (0, 0, 0, 3)])
def test_a_renumbered_export_is_refused(site, classes, source):
    site.hand_out([A], np.uint8(classes)[GUESS])
    site.mark(A)
    save(site.returned / "007.nii.gz", exported(encode(only(np.uint8(classes)[source], A), "brats2023")), AFFINE)
    site.expect({}, "renumbers an export")


def test_so_is_one_from_which_a_segment_was_deleted(site):
    site.hand_out([A])
    save(site.returned / "007.nii.gz", exported(encode(only(np.uint8([0, 1, 3, 3])[GUESS], A), "brats2023")), AFFINE)
    site.expect({}, "renumbers an export")


def test_a_class_that_was_changed_on_purpose_counts(site):
    site.hand_out([A])
    site.hand_in(only(unenhanced := np.minimum(GUESS, 2), A))
    site.expect({A: unenhanced})
    site.hand_in(only(swapped := np.uint8([0, 2, 1, 3])[GUESS], A))
    site.expect({A: unenhanced}, "name it 007_as-is")
    (site.returned / "007.nii.gz").rename(site.returned / "007_as-is.nii.gz")
    site.expect({A: swapped})


def test_a_new_segment_needs_a_name(site):
    site.hand_out([A], np.uint8([0, 1, 3, 3])[GUESS])
    for name, planes, problem in ("Segment_1", {}, "Segment_1 that is not the draft's"), ("necrosis", {A: TRUTH}, None):
        segments = [("Segment_2", 0, 1), ("Segment_3", 0, 3), (name, 0, 2)]
        write_segments(site.returned / "007.seg.nrrd", [only(TRUTH, A)], segments, crop=True)
        site.expect(planes, problem)


def test_results_among_the_annotations_are_not_annotations(site):
    site.hand_out([A, B])
    site.publish(guess(shift=2), "annotations/results")
    site.expect({})


def test_nor_is_a_copy_of_a_models_mask_even_after_that_is_redone(site):
    site.hand_out([A, B])
    shutil.copy(site.publish(mask := guess(shift=2)), site.returned)
    assert statuses(site.expect({}))[A] == "same as the model's mask, and not marked done"
    site.publish(guess(shift=-1))
    site.mark(B)
    site.expect({B: mask})


def test_of_a_corrected_mask_only_the_corrected_slices_count(site):
    site.hand_out([A, B])
    site.publish(mask := guess(shift=2))
    site.hand_in(mask - only(mask, A) + only(TRUTH, A))
    site.expect({A: TRUTH})


def test_nor_are_the_drafts_of_another_selection(site):
    site.hand_out([A], guess(shift=2))
    shutil.move(site.folder, site.returned / "old")
    site.hand_out([A])
    site.mark(A)
    site.expect({})


def test_a_copy_of_the_selection_that_was_corrected_in_place_is_used(site):
    site.hand_out([A, B])
    (site.folder / "run.json").write_text('{"format_version": 1, "fingerprint": "0"}')
    shutil.copytree(site.folder, site.returned / "back")
    site.hand_in(only(TRUTH, A) + only(GUESS, B), "back/drafts/007.nii.gz")
    site.mark(B, to=site.returned / "back/selection.csv")
    site.expect({A: TRUTH, B: GUESS})


@pytest.mark.parametrize("name", ["007_v2.nii.gz", "007 (1).nii.gz"])
def test_a_second_version(site, name):
    site.hand_out([A])
    site.hand_in(only(first := guess(shift=-1), A))
    site.expect({A: first})
    site.hand_in(only(TRUTH, A), name)
    site.expect({A: TRUTH})
    site.expect({}, name, keep=False)  # nothing says which came first
    (site.returned / name).unlink()
    site.expect({A: TRUTH})


def test_an_untouched_draft_beside_its_correction_is_harmless(site):
    site.hand_out([A])
    site.mark(A)
    shutil.copy(draft_path(site.folder, "007"), site.returned)
    site.hand_in(only(TRUTH, A), "007_v2.nii.gz")
    site.expect({A: TRUTH})


def test_a_decomposed_accent(site):
    site.hand_out({"Zoë": [at := peak("Zoë")]})
    site.hand_in(only(truth("Zoë"), at), unicodedata.normalize("NFD", "Zoë.nii.gz"))
    np.testing.assert_equal(site.read().levels, {"Zoë": {at: truth("Zoë")[..., at]}})


@pytest.mark.parametrize(
    "name",
    [
        "008.nii.gz",
        "7.nii.gz",
        "007-2.nii.gz",
        "Zoë.nii.gz",
        "Zoë/007.nii.gz",
        "007_Zoë.nii",
        "007_mask.nii",
        "007_t1c.nii",
        "007.mha",
        "all.zip",
        "selection.xlsx",
    ],
)
def test_a_file_that_answers_no_slice_is_named(site, name):
    site.hand_out([A])
    written = site.hand_in(only(TRUTH, A), "temporary.nii" + ".gz" * name.endswith(".gz"))
    (site.returned / name).parent.mkdir(exist_ok=True)
    written.rename(site.returned / name)
    (site.returned / "notes.txt").write_text("hard case")
    annotations = site.expect({}, name)
    assert list(annotations.problems) == [name]
    assert "Not read: notes.txt." in annotations.summary()


@pytest.mark.parametrize(
    "place", ["annotations/selection.csv", "annotations/mine.csv", "selection.csv", "selection/selection (1).csv"]
)
def test_marks_in_a_copy_of_the_table(site, place):
    site.hand_out([A, B])
    site.hand_in(only(GUESS, A, B))
    site.mark(B, to=site.root / "site" / place)
    site.expect({B: GUESS})
    (site.root / "site" / place).unlink()
    site.expect({B: GUESS})


@pytest.mark.parametrize("kind", ["draft", "corrected", "whole"])
def test_another_patients_file(site, kind):
    at = peak("Zoë")
    site.hand_out({"007": [A], "Zoë": [at]})
    site.mark(A)
    site.hand_in({"draft": only(guess("Zoë"), at), "corrected": only(truth("Zoë"), at), "whole": truth("Zoë")}[kind])
    site.expect({}, "another patient's")


def test_labels_outside_the_brain(site):
    site.hand_out([CLEAR])
    levels = BLANK.copy()
    levels[:6, :6, CLEAR] = 1
    site.hand_in(levels)
    site.expect({}, "outside the brain")


@pytest.mark.parametrize("way", [-1, 1])
@pytest.mark.parametrize("start", ["draft", "blank", "mask"])
def test_the_slice_next_to_the_chosen_one(site, way, start):
    site.hand_out([A])
    site.publish(GUESS)
    site.mark(A)
    begun = {"draft": only(GUESS, A), "blank": BLANK, "mask": GUESS - only(GUESS, A + way)}[start]
    site.hand_in(begun + only(TRUTH, A + way))
    assert f"calls {A + 1}" in statuses(site.expect({}, f"slice {A + way} was corrected instead"))[A]


def with_forms(qform=None, sform=AFFINE, codes=(1, 2)):
    def edit(image):
        image = nib.Nifti1Image(np.asarray(image.dataobj), None, image.header)
        image.header.set_qform(AFFINE if qform is None else qform, codes[0])
        image.header.set_sform(sform, codes[1])
        return image

    return edit


TILTED = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.05), (9, -3, 2)) @ AFFINE
MIRRORED = AFFINE @ nib.affines.from_matvec(np.diag([-1, 1, 1]), (TRUTH.shape[0] - 1, 0, 0))
FORMS = {
    "shifted": with_forms(nib.affines.from_matvec(np.eye(3), (8, 0, 4)) @ AFFINE),
    "tilted": with_forms(TILTED),
    "tilted, scanner's sform": with_forms(TILTED, codes=(1, 1)),
    "mirrored": with_forms(MIRRORED),
    "sheared": with_forms(sform=AFFINE + np.diag([0.3, 0, 0], 1)),
    "other voxel size": with_forms(AFFINE @ np.diag([1.1, 1, 1, 1]), codes=(0, 1)),
    "neither": with_forms(codes=(0, 0)),
}


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("forms", FORMS)
def test_a_draft_that_simpleitk_saved(tmp_path, forms, suffix):
    site = Site(tmp_path, FORMS[forms])
    site.hand_out([A, B], site.geometry.to_standard(GUESS))
    draft = SimpleITK.ReadImage(draft_path(site.folder, "007"))
    values = voxels(draft_path(site.folder, "007")).copy()
    values[..., A] = encode(TRUTH[..., A], "brats2023")
    corrected = SimpleITK.GetImageFromArray(values.T)
    corrected.CopyInformation(draft)
    SimpleITK.WriteImage(corrected, site.returned / f"007{suffix}")
    site.expect({A: site.geometry.to_standard(TRUTH)})


def test_a_fully_corrected_case_counts_whole(site):
    site.hand_out([A, B])
    site.hand_in(TRUTH)
    site.expect({A: TRUTH, B: TRUTH})
    site.mark(A, text="ALL")
    annotations = site.expect(dict.fromkeys(range(40), TRUTH))
    assert annotations.summary() == "2 of the 2 selected slices are annotated. Fully corrected: 007."
    np.testing.assert_array_equal(annotations.paint("007", GUESS, site.geometry), TRUTH)
    site.mark(A, text="")
    site.expect({A: TRUTH, B: TRUTH})


def test_all_does_not_make_background_of_what_a_draft_leaves_out(site):
    site.hand_out([A])
    site.hand_in(only(TRUTH, A))
    site.mark(A, text="all")
    site.expect({A: TRUTH}, "only single slices")
