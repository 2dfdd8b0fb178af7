import gzip
import shutil

import nibabel as nib
import nrrd
import numpy as np
import pytest

from custom_components.annotation import Annotations, SelectedSlice, add_round, read_selection
from custom_components.annotation.drafts import write_draft
from custom_components.cases import find_cases
from custom_components.cases.reading import read_geometry
from custom_components.cases.schemes import encode
from custom_components.errors import InputError
from custom_components.imaging.boxes import bounding_box
from tests.support import phantom, save, write_case

_, LEVELS, AFFINE = phantom()
PEAK = int(LEVELS.sum(axis=(0, 1)).argmax())
CHOSEN = (PEAK, PEAK - 1, 8)  # two with tumour and one without
TURNED = [[2, -1], [1, -1], [0, -1]]  # axial slices along the file's first axis, from head to foot
DRAFTED = np.roll(LEVELS, 1, axis=0)


class Job:
    """One case, with three selected slices whose drafts are a voxel off."""

    def __init__(self, root):
        self.root, self.returned, self.csv = root, root / "returned", root / "selection.csv"
        self.cases = find_cases(write_case(root / "data", edit=self.turn))
        self.indices = [39 - z for z in CHOSEN]
        planes = {39 - z: DRAFTED[..., z] for z in CHOSEN}
        drafts = write_draft(root / "drafts/case.nii.gz", planes, read_geometry(self.cases[0]), "brats2023")
        add_round(root, [SelectedSlice("case", 0, i, draft=drafts[i]) for i in planes], "brats2023")
        self.returned.mkdir()

    @staticmethod
    def turn(image):
        return image.as_reoriented(TURNED)

    def corrected(self, *slices):
        levels = np.zeros_like(LEVELS)
        for z in CHOSEN:
            levels[..., z] = (LEVELS if z in slices else DRAFTED)[..., z]
        return levels

    def hand_in(self, levels, name="case.nii.gz", scheme="brats2023"):
        return save(self.returned / name, encode(levels, scheme), AFFINE, self.turn)

    def mark_done(self, row):
        lines = self.csv.read_text().splitlines()
        lines[row] = lines[row].replace(",,", ",yes,")
        self.csv.write_text("\n".join(lines))

    def read(self, folder=None, scheme=None):
        return Annotations(self.cases, [(read_selection(self.csv), folder or self.returned)], scheme)

    def assert_annotated(self, annotations, *slices):
        assert not annotations.problems
        np.testing.assert_equal(dict(annotations.levels["case"]), {39 - z: LEVELS[..., z] for z in slices})


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_a_draft_lies_on_the_files_own_slices(job):
    draft, scan = nib.load(job.root / "drafts/case.nii.gz"), nib.load(job.root / "data/case-t1c.nii.gz")
    np.testing.assert_array_equal(draft.affine, scan.affine)
    assert np.flatnonzero(np.asarray(draft.dataobj).any(axis=(1, 2))).tolist() == job.indices[:2]
    np.testing.assert_array_equal(nib.as_closest_canonical(draft).dataobj, encode(job.corrected(), "brats2023"))


def test_a_draft_is_never_an_annotation(job):
    assert job.read(job.root / "drafts").count == 0
    job.hand_in(job.corrected())
    assert job.read().count == 0
    shutil.copy(job.root / "drafts/case.nii.gz", job.root / "data/case-seg.nii.gz")
    assert job.read(job.root / "data").count == 0


def test_a_partly_finished_job_says_what_is_missing(job):
    job.hand_in(job.corrected(PEAK))
    job.assert_annotated(annotations := job.read(), PEAK)
    assert [(row["slice"], row["status"]) for row in annotations.missing] == [
        (index, "same as its draft, and not marked done") for index in job.indices[1:]
    ]
    job.mark_done(3)
    job.assert_annotated(job.read(), PEAK, 8)


def test_done_without_a_file_does_not_count(job):
    job.mark_done(1)
    assert job.read().rows[0]["status"] == "no file came back; return the draft if it is right"


def test_a_draft_edited_in_place_counts(job):
    job.hand_in(job.corrected(PEAK)).replace(job.root / "drafts/case.nii.gz")
    job.assert_annotated(job.read(job.root / "drafts"), PEAK)


@pytest.mark.parametrize(
    "name",
    [
        "CASE.nii",
        "case_corrected.nii.gz",
        "case-seg.nii.gz",
        "case/Segmentation.nii.gz",
        "case_v2.nii.gz",
        "case (1).nii.gz",
        "Copy of case.nii.gz",
        "case-t1c-label.nii.gz",
        "case_2027-01-31.nii.gz",
        "case/day/Segmentation_1.nii.gz",
    ],
)
def test_names_that_annotators_give(job, name):
    job.hand_in(job.corrected(PEAK), name)
    job.assert_annotated(job.read(), PEAK)


def test_only_the_selected_slices_are_read(job):
    values = encode(LEVELS, "brats2023")
    values[..., [z for z in range(40) if z not in CHOSEN]] = 77
    save(job.root / "data/case-seg.nii.gz", values, AFFINE)
    job.assert_annotated(annotations := job.read(job.root / "data"), *CHOSEN)
    assert annotations.is_simulated


def test_a_decathlon_folder_simulates_the_annotator(job):
    save(job.returned / "imagesTr/case.nii.gz", np.moveaxis(phantom()[0], 0, 3), AFFINE)
    save(job.returned / "labelsTr/case.nii.gz", encode(LEVELS, "decathlon"), AFFINE)
    job.assert_annotated(job.read(scheme="decathlon"), *CHOSEN)


def test_label_scheme_serves_only_where_it_fits_better(job):
    job.hand_in(job.corrected(PEAK))
    job.assert_annotated(job.read(scheme="brats2021"), PEAK)
    job.assert_annotated(job.read(scheme="decathlon"), PEAK)
    job.hand_in(job.corrected(PEAK), scheme="decathlon")
    job.assert_annotated(job.read(scheme="decathlon"), PEAK)
    job.hand_in(np.uint8(job.corrected(PEAK) > 0) * np.uint8(1 + np.indices(LEVELS.shape)[0] % 2))
    assert "could be in its draft's scheme" in job.read(scheme="decathlon").problems["case"]
    job.hand_in(LEVELS, scheme="brats2021")
    job.assert_annotated(job.read(scheme="brats2021"), PEAK, PEAK - 1)


def write_segments(path, layers, segments, crop):
    """As Slicer does: in LPS space, with layers first."""
    box = bounding_box(np.any(layers, axis=0)) if crop else (slice(0, None),) * 3
    affine = np.diag([-1, -1, 1, 1]) @ AFFINE @ nib.affines.from_matvec(np.eye(3), [side.start for side in box])
    data, directions = np.stack([layer[box] for layer in layers]).astype(np.uint8), affine[:3, :3].T
    if len(layers) > 1:
        directions = np.vstack([[np.nan] * 3, directions])
    header = {"space": "left-posterior-superior", "space directions": directions, "space origin": affine[:3, 3]}
    for number, (name, layer, value) in enumerate(segments):
        header |= {
            f"Segment{number}_{key}": str(v) for key, v in (("Name", name), ("Layer", layer), ("LabelValue", value))
        }
    nrrd.write(str(path), data if len(layers) > 1 else data[0], header)


@pytest.mark.parametrize("crop", [False, True])
def test_slicer_segments_are_read_by_name_not_by_value(job, crop):
    levels = job.corrected(PEAK)
    segments = [("Segment_2", 0, 1), ("Segment_1", 0, 2), ("Segment_3", 0, 3)]
    write_segments(job.returned / "case.seg.nrrd", [levels], segments, crop)
    job.assert_annotated(job.read(), PEAK)
    segments = [("Enhancing tumour", 0, 1), ("non-enhancing_core", 1, 1), ("Whole tumor", 2, 1), ("Unused", 2, 5)]
    write_segments(job.returned / "case.seg.nrrd", [levels >= level for level in (3, 2, 1)], segments, crop)
    job.assert_annotated(job.read(), PEAK)


FAULTS = {
    "a segment 'blob'": lambda job: write_segments(job.returned / "case.seg.nrrd", [LEVELS], [("blob", 0, 1)], False),
    "cannot be read": lambda job: (job.returned / "case.seg.nrrd").write_text("NRRD"),
    "cannot be read as NIfTI": lambda job: (job.returned / "case.nii.gz").write_bytes(gzip.compress(b"x")),
    "on the scan's grid": lambda job: save(job.returned / "case.nii.gz", LEVELS, np.eye(4)),
    "holds the values": lambda job: save(job.returned / "case.nii.gz", 9 * LEVELS, AFFINE),
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_unusable_file_is_named_and_not_used(job, message):
    FAULTS[message](job)
    annotations = job.read()
    assert message in annotations.problems["case"]
    assert (annotations.count, len(annotations.missing)) == (0, 3)


def test_a_file_of_another_selection_is_not_taken_for_erased_drafts(job):
    job.hand_in(LEVELS * (np.arange(40) == PEAK + 2))
    assert {row["status"] for row in job.read().rows[:2]} == {
        "its file has labels on other slices only, and not marked done"
    }


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("case\t", "Case\t", 1).replace("yes", "TRUE"),
        lambda text: "Round 1,,,\n\n" + text.replace("\n", "\n,,,,,\n").replace("yes", " X "),
    ],
)
def test_selection_csv_as_spreadsheets_save_it(job, resave):
    job.mark_done(2)
    clean = read_selection(job.csv)
    job.csv.write_text(resave(job.csv.read_text()), encoding="utf-8")
    assert read_selection(job.csv) == clean
    assert [item.done for item in clean.slices] == [False, True, False]


def test_an_unclear_mark_names_its_line(job):
    job.csv.write_text(job.csv.read_text().replace("0.0,,", "0.0,half,"))
    with pytest.raises(InputError, match="line 2: done is 'half'"):
        read_selection(job.csv)


@pytest.mark.parametrize("name", ["=cmd", "'quoted", "a,b;c", "Zoë"])
def test_case_names_survive_the_table(tmp_path, name):
    add_round(tmp_path, [SelectedSlice(name, 2, 5)], None)
    assert read_selection(tmp_path).slices == [SelectedSlice(name, 2, 5)]
