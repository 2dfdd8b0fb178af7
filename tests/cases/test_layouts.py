"""Folders as collections and converters leave them. Names decide here, so most files are empty."""

import json

import numpy as np
import pytest

from custom_components.cases import find_cases, survey
from custom_components.cases.discovery import case_of
from custom_components.cases.naming import series_role
from custom_components.cases.walking import walk
from tests.support import save


def lay_out(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def four(pattern, words=("t1", "t1ce", "t2", "flair")):
    return [pattern.format(word) for word in words]


def volume(path, count=1):
    return save(path, np.zeros((4, 4, 4, count), np.uint8), np.diag([40, 40, 40, 1]))


BIDS = ("T1w", "ce-gad_T1w", "acq-3D+fs_T2w", "FLAIR")
UCSF = ("T1", "T1c", "T2", "FLAIR")
#: The case's name: its sequences in order, its label, and the images that are not used.
LAYOUTS = {
    "BraTS2021_00495": (
        four("BraTS2021_00495/BraTS2021_00495_{0}.nii/00000495_brain_{0}.nii"),
        "BraTS2021_00495/BraTS2021_00495_seg.nii/00000495_final_seg.nii",
        [],
    ),
    "BraTS20_355": (four("BraTS20_355/BraTS20_355_{}.nii"), "BraTS20_355/W39_1998.09.19_Segm.nii", []),
    "BraTS20_356": (four("BraTS20_356/BraTS20_356_{}.nii"), None, ["BraTS20_356/BraTS20_357_seg.nii"]),
    "anna": (four("anna_{}.nii"), None, ["bert_seg.nii", "anna_t2_cor.nii", "anna_t1.nrrd", "anna.seg.nrrd"]),
    "p1": (four("p1/{}.nii", ("Ax_T1_SE", "Ax_T1_SE_+C", "Ax_T2_FSE", "Ax_FLAIR")), None, ["p1/Ax_DWI.nii"]),
    "p2": (four("p2/{}.nii", ("MPRAGE", "T1_POST_GAD", "T2", "FLAIR")), "p2/seg.nii", ["p2/T2_star.nii"]),
    "p3": (four("p3/{}.nii", ("T1_FLAIR", "T1_FLAIR_+C", "T2_PROPELLER", "T2_FLAIR")), None, []),
    "p4": (four("p4/{}.nii", ("2_t1_mprage", "11_t1_mprage_KM", "3_t2_tse", "4_t2_tirm_dark-fluid")), None, []),
    "p5": (four("p5/p5_{}.nii", ("T1_pre_301", "T1_post_stealth_901", "T2_401", "FLAIR_501")), "p5/p5_seg.nii", []),
    "p6": (four("p6/{}/image.nii", UCSF), "p6/seg/image.nii", []),
    "captk": (
        four("captk/{}_to_SRI_brain.nii.gz", ("T1", "T1CE", "T2", "FL")),
        None,
        [*four("captk/{}_to_SRI.nii.gz", ("T1", "T1CE", "T2", "FL")), "captk/T1_raw.nii", "captk/brainMask_SRI.nii"],
    ),
    "Patient-007_week-012-1": (four("Patient-007/week-012-1/{}.nii.gz", ("T1", "CT1", "T2", "FLAIR")), None, []),
    "UCSF-PDGM-0004": (
        four("UCSF-PDGM-0004_nifti/UCSF-PDGM-0004_{}.nii.gz", UCSF),
        "UCSF-PDGM-0004_nifti/UCSF-PDGM-0004_tumor_segmentation.nii.gz",
        [
            *four("UCSF-PDGM-0004_nifti/UCSF-PDGM-0004_{}_bias.nii.gz", UCSF),
            *four("UCSF-PDGM-0004_nifti/UCSF-PDGM-0004_{}.nii.gz", ("ADC", "DTI_eddy_noreg", "SWI", "DWI_bias")),
            *four("UCSF-PDGM-0004_nifti/UCSF-PDGM-0004_{}_segmentation.nii.gz", ("brain", "brain_parenchyma")),
        ],
    ),
    "sub-1_ses-t2": (
        four("sub-1/ses-t2/anat/sub-1_ses-t2_{}.nii.gz", BIDS),
        "derivatives/manual/sub-1/ses-t2/anat/sub-1_ses-t2_desc-tumor_dseg.nii.gz",
        [
            *four("sub-1/ses-t2/{0}/sub-1_ses-t2_task-rest_{0}.nii.gz", ("dwi", "bold", "asl")),
            *four("derivatives/x/sub-1/ses-t2/anat/sub-1_ses-t2_{}.nii.gz", ("dseg", "desc-preproc_T1w")),
        ],
    ),
    "sub-2": (four("sub-2/anat/sub-2_{}.nii", BIDS), None, ["derivatives/fmriprep/sub-2/anat/sub-2_dseg.nii"]),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_case_and_lists_the_rest(tmp_path, name):
    sequences, label, others = LAYOUTS[name]
    lay_out(tmp_path, *sequences, *filter(None, [label]), *others)
    (case,), unused = survey(tmp_path)
    assert (case.name, case.problem, case.label) == (name, None, label and tmp_path / label)
    assert [source.path for source in case.images.values()] == [tmp_path / path for path in sequences]
    assert set(unused) == {tmp_path / path for path in others}


def test_a_file_with_a_converters_name_leads_to_its_case(tmp_path):
    lay_out(tmp_path, *LAYOUTS["p1"][0])
    assert case_of(tmp_path / "p1/Ax_FLAIR.nii") == find_cases(tmp_path)[0]


@pytest.mark.parametrize(
    ("names", "cases"),
    [
        (["a_t1", "a_t1ce", "b_t2", "b_flair"], ["a", "b"]),
        (["001_t1", "001_t1ce", "001_t2", "002_flair"], ["001", "002"]),
        ([*four("a_{}"), "b_t1"], ["a", "b"]),
        ([*four("a_pre_{}"), *four("a_post_{}")], ["a_post", "a_pre"]),
    ],
)
def test_two_examinations_in_one_folder_are_never_mixed(tmp_path, names, cases):
    lay_out(tmp_path, *(f"{name}.nii" for name in names))
    assert [case.name for case in find_cases(tmp_path)] == cases


def test_two_series_for_one_sequence_are_not_chosen_between(tmp_path):
    lay_out(tmp_path, *four("p/{}.nii", ("2_T1", "9_T1_post", "3_AX_T2", "4_COR_T2", "5_FLAIR")))
    (case,), unused = survey(tmp_path)
    assert "3_AX_T2.nii and 4_COR_T2.nii could each be T2" in case.problem
    assert len(unused) == 5


@pytest.mark.parametrize(
    ("description", "role"),
    [
        ("Axial Flair T2 POST", "FLAIR"),
        ("Ax T2 PROPELLER C+", "T2"),
        ("Axial Pre T1 Fl", "T1"),
        ("3D_AX_T1_precontrast", "T1"),
        ("T1 pre-contrast", "T1"),
        ("T1 postop", "T1"),
        ("sT1W_3D_TFE_AX POST", "T1c"),
        ("Ax FSPGR BRAVO+C", "T1c"),
        ("T2_to_T1c", "T2"),
        ("T1_to_T1c", "T1"),
        ("FLAIR_to_T1", "FLAIR"),
        ("T1 ARTERIAL SUB", "other"),
        ("Ax T2* GRE", "other"),
        ("scan 3", None),
    ],
)
def test_series_descriptions(description, role):
    assert series_role(description) == role


def test_no_patient_vanishes(tmp_path):
    lay_out(tmp_path, *four("a/{}.nii"), "a/dicom/1.dcm", *four("b/{}.mgz"), "c/3/1.dcm", "c/4/1.dcm", "notes/x.txt")
    (tmp_path / "d").mkdir()
    (tmp_path / "d/IM0001").write_bytes(bytes(128) + b"DICM")
    unnamed = [volume(tmp_path / f"e/series{number}.nii") for number in range(4)]
    perfusion, label = volume(tmp_path / "a/series9.nii", 30), volume(tmp_path / "labels/z.nii")
    cases, unused = survey(tmp_path)
    causes = {"b": "not NIfTI", "c": "DICOM", "d": "DICOM", "e": "does not say which sequence"}
    assert [case.name for case in cases] == ["a", *causes]
    assert [causes[case.name] in case.problem for case in cases[1:]] == [True] * 4
    others = [tmp_path / name for name in ("a/dicom", *four("b/{}.mgz"), "c/3", "c/4", "d")]
    assert set(unused) == {*others, *unnamed, perfusion, label}


@pytest.mark.parametrize(
    ("pattern", "patient", "visit"),
    [
        ("sub-01/ses-b/anat/sub-01_ses-b_{}.nii", "sub-01", "b"),
        ("BraTS-GLI-00001-001-{}.nii", "BraTS-GLI-00001", "001"),
        ("Patient-007/week-012/{}.nii", "Patient-007", "week-012"),
        ("P7/2024-02-01/{}.nii", "P7", "2024-02-01"),
        ("P7/baseline/P7_{}.nii", "P7", "baseline"),
        ("Brats18_2013_11_1_{}.nii", None, None),
        ("ID_20240201/{}.nii", None, None),
    ],
)
def test_patients_and_visits(tmp_path, pattern, patient, visit):
    lay_out(tmp_path, *four(pattern))
    (case,) = find_cases(tmp_path)
    assert (case.patient, case.visit) == (patient, visit)


def test_long_names_are_shortened_stably(tmp_path):
    lay_out(tmp_path, *four("é" * 120 + "a_{}.nii"))
    (first,) = find_cases(tmp_path)
    lay_out(tmp_path, *four("é" * 120 + "b_{}.nii"))
    names = {case.name for case in find_cases(tmp_path)}
    assert (len(names), first.name in names, max(len(name.encode()) for name in names) <= 180) == (2, True, True)


@pytest.mark.parametrize(
    ("record", "content", "is_ours"),
    [
        ("run.json", {"format_version": 1, "fingerprint": None}, True),
        ("app/settings.json", {"dataset_dir": "x", "slice_bundle": None}, True),
        ("run.json", {"scanner": "x"}, False),
    ],
)
def test_outputs_are_known_without_their_lock(tmp_path, record, content, is_ours):
    lay_out(tmp_path, "out/masks/a.nii.gz", f"out/{record}")
    (tmp_path / "out" / record).write_text(json.dumps(content))
    for root in (tmp_path, tmp_path / "out"):
        assert (tmp_path / "out/masks/a.nii.gz" in walk(root)) != is_ours
