import json

import numpy as np
import pytest

from custom_components.cases import find_cases, read_label, read_scan
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError, InputError
from custom_components.imaging.boxes import bounding_box
from tests.support import phantom, save, write_case

IMAGE, LEVELS, AFFINE = phantom()
DECATHLON_ORDER = [3, 0, 1, 2]


def assert_is_the_phantom(case):
    scan = read_scan(case)
    np.testing.assert_array_equal(scan.image, IMAGE[(slice(None), *bounding_box(IMAGE[0] != 0))])
    np.testing.assert_array_equal(read_label(case, scan.geometry), LEVELS)


@pytest.mark.parametrize(
    ("pattern", "names", "scheme", "name"),
    [
        ("c/BraTS-GLI-00001-000-{}.nii.gz", ("t1n", "t1c", "t2w", "t2f"), "brats2023", "BraTS-GLI-00001-000"),
        ("HGG/c/Brats18_A_1_{}.nii", ("t1", "t1ce", "t2", "flair"), "brats2021", "Brats18_A_1"),
        ("UPENN-1_11_{}.NII.GZ", ("T1", "T1GD", "T2", "FLAIR"), "brats2021", "UPENN-1_11"),
        ("sub-1/anat/sub-1_{}.nii.gz", ("T1w", "ce-gad_T1w", "acq-tse_T2w", "FLAIR"), "brats2021", "sub-1"),
        ("Zoë v1.2/{}.nii.gz", ("t1", "t1ce", "t2", "flair"), "brats2021", "Zoë v1.2"),
        ("T2 study.7_{}_brain.nii.gz", ("T1", "T1_post", "T2", "T2-FLAIR"), "brats2021", "T2 study.7_brain"),
    ],
)
def test_sequences_are_found_by_name(tmp_path, pattern, names, scheme, name):
    write_case(tmp_path, pattern, names, scheme)
    (case,) = find_cases(tmp_path)
    assert case.name == name
    assert_is_the_phantom(case)


def test_a_flat_folder_with_clutter(tmp_path):
    for name in ("b", "a"):
        write_case(tmp_path, name + "-{}.nii.gz")
    write_case(tmp_path / "__MACOSX")
    save(tmp_path / "a-t1n-mask.nii.gz", LEVELS, AFFINE)
    save(tmp_path / "atlas.nii.gz", LEVELS, AFFINE)
    for name in ("._a-t1n.nii.gz", ".DS_Store", "notes.xlsx"):
        (tmp_path / name).write_text("x")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [case.name for case in find_cases(tmp_path)] == ["a", "b"]


def test_the_folder_may_be_one_case(tmp_path, monkeypatch):
    monkeypatch.chdir(write_case(tmp_path / "patient", "{}.nii.gz"))
    assert [case.name for case in find_cases(".")] == ["patient"]


def test_one_name_in_two_folders_gives_two_cases(tmp_path):
    for folder, name in (("HGG/x", "x"), ("LGG/X", "X"), ("other", "HGG_x")):
        write_case(tmp_path / folder, name + "-{}.nii.gz")
    assert [case.name for case in find_cases(tmp_path)] == ["HGG_x", "HGG_x_2", "LGG_X"]


def write_decathlon(root, description):
    save(root / "imagesTr/BRATS_001.nii.gz", np.moveaxis(IMAGE[DECATHLON_ORDER], 0, 3), AFFINE)
    save(root / "labelsTr/BRATS_001.nii.gz", encode(LEVELS, "decathlon"), AFFINE)
    if description:
        (root / "dataset.json").write_text(json.dumps(description), encoding="utf-8-sig")


@pytest.mark.parametrize("below", [".", "imagesTr"])
def test_decathlon(tmp_path, below):
    labels = {"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"}
    write_decathlon(tmp_path, {"modality": {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}, "labels": labels})
    (case,) = find_cases(tmp_path / below)
    assert_is_the_phantom(case)


def test_nnunet_with_regions(tmp_path):
    for number, sequence in enumerate(DECATHLON_ORDER):
        save(tmp_path / f"imagesTr/c_1_000{number}.nii.gz", IMAGE[sequence], AFFINE)
    save(tmp_path / "labelsTr/c_1.nii.gz", encode(LEVELS, "decathlon"), AFFINE)
    labels = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]}
    channels = {"0": "Flair", "1": "T1", "2": "T1ce", "3": "T2"}
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": channels, "labels": labels}))
    (case,) = find_cases(tmp_path)
    assert case.name == "c_1"
    assert_is_the_phantom(case)


def test_an_undeclared_order_is_never_guessed(tmp_path):
    write_decathlon(tmp_path, None)
    with pytest.raises(CaseRefusedError, match="sequence_order"):
        read_scan(*find_cases(tmp_path))
    assert_is_the_phantom(*find_cases(tmp_path, "decathlon", "flair,t1,t1ce,t2"))
    with pytest.raises(InputError, match="each once"):
        find_cases(tmp_path, sequence_order=["T1", "T1", "T2", "FLAIR"])


def test_two_files_for_one_sequence_refuse_that_case(tmp_path):
    save(write_case(tmp_path) / "case-t1ce.nii", IMAGE[1], AFFINE)
    with pytest.raises(CaseRefusedError, match="could each be T1c"):
        read_scan(*find_cases(tmp_path))


def test_no_case_says_what_was_sought_and_seen(tmp_path):
    (tmp_path / "IM0001.dcm").touch()
    with pytest.raises(InputError, match=r"looked for NIfTI.*saw 1 files: IM0001\.dcm"):
        find_cases(tmp_path)
    with pytest.raises(InputError, match="not a folder"):
        find_cases(tmp_path / "absent")


def test_a_label_is_never_read_against_dataset_json(tmp_path):
    write_case(tmp_path)
    labels = {"background": 0, "enhancing tumour": 1, "oedema": 2, "necrosis": 3}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    (case,) = find_cases(tmp_path)
    with pytest.raises(CaseRefusedError, match=r"dataset\.json declares 1 as enhancing tumour"):
        read_label(case, read_scan(case).geometry)
    assert_is_the_phantom(*find_cases(tmp_path, "brats2023"))
