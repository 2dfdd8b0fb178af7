"""Reading an export: zips, damaged files, conversion, pseudonyms and ``series.csv``."""

import functools
import shutil
import zipfile

import nibabel as nib
import numpy as np
import pydicom
import pytest

from custom_components.cases.discovery import survey_with_dicom
from custom_components.cases.exports import list_files
from custom_components.errors import CaseRefusedError, InputError
from custom_components.preparation.conversion import convert
from custom_components.preparation.examinations import group_examinations
from custom_components.preparation.headers import read_series
from custom_components.preparation.heads import acquire, make_head, write_series
from custom_components.preparation.identities import Concealer, Person, pseudonym
from custom_components.preparation.mapping import visits
from custom_components.preparation.series_table import read_corrections
from tests.support import write_case

head = functools.cache(lambda: make_head(0, spacing=8))
VOXEL = (8, 8, 16)


def written(folder, **options):
    return write_series(folder, head(), "T2", voxel=VOXEL, **options)


def read(*paths):
    return read_series(file for path in paths for file in list_files(path))


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "options",
    [{}, {"plane": "sagittal"}, {"plane": "coronal", "tilt": (20, -10, 5)}, {"multiframe": True, "tilt": (9, 0, 0)}],
    ids=str,
)
def test_a_zipped_series_keeps_every_voxel_in_its_place(tmp_path, options):
    files = written(tmp_path, **options)
    (series,), _ = read(zipped(tmp_path / "a.zip", {f"{-n}": file.read_bytes() for n, file in enumerate(files)}))
    convert(series, tmp_path / "image.nii")
    truth = acquire(head().volume("T2"), options.get("plane", "axial"), options.get("tilt", (0, 0, 0)), VOXEL)
    ours, theirs = map(nib.as_closest_canonical, (nib.load(tmp_path / "image.nii"), nib.Nifti1Image(*truth)))
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=0.01)
    np.testing.assert_array_equal(ours.get_fdata(), theirs.get_fdata().round())
    assert (series.tr, series.te) == (4500, 100)


def test_copies_count_once_and_echoes_are_series_of_their_own(tmp_path):
    files = written(tmp_path / "a") + written(tmp_path / "copy") + written(tmp_path / "b", EchoTime=14)
    found, _ = read(*files)
    assert [(one.te, one.volumes, len(one.files)) for one in found] == [
        (100, 1, len(files) * 2 // 3),
        (14, 1, len(files) // 3),
    ]


def test_two_patients_stay_apart_even_if_they_share_their_uids(tmp_path):
    uids = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "SOPInstanceUID": "1.4"}
    found, _ = read(*(file for name in "AB" for file in written(tmp_path / name, PatientID=name, **uids)))
    assert len({one.id for one in found}) == len(group_examinations(found)) == 2


@pytest.mark.parametrize("syntax", [None, pydicom.uid.RLELossless])
def test_a_file_cut_anywhere_is_noticed(tmp_path, syntax):
    *others, last = written(tmp_path)
    if syntax:
        (dataset := pydicom.dcmread(last)).compress(syntax)
        dataset.save_as(last)
    content = last.read_bytes()
    for length in [*range(0, len(content), 61), len(content) - 1, len(content)]:
        last.write_bytes(content[:length])
        (series,), strays = read(others[0], last)
        assert len(series.damaged + strays) == (length < len(content)), length


def test_missing_slices_are_refused(tmp_path):
    files = written(tmp_path)
    with pytest.raises(CaseRefusedError, match=f"1 of its {len(files)} slices is missing"):
        convert(read(*files[:4], *files[5:])[0][0], tmp_path / "image.nii")


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"../outside.dcm": b"x"}, "lead out of its folder"),
        ({"a\\..\\..\\outside.dcm": b"x"}, "lead out of its folder"),
        ({"/outside.dcm": b"x"}, "lead out of its folder"),
        ({"1.dcm": 2**26 + 1}, "zip bomb"),
        ({"inner.zip": b"x"}, "further zips"),
    ],
)
def test_a_hostile_zip_is_refused_from_its_directory(tmp_path, members, cause):
    path = zipped(tmp_path / "export.zip", {name: bytes(content) for name, content in members.items()})
    with pytest.raises(CaseRefusedError, match=cause):
        list_files(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_truncated_zip_is_refused(tmp_path):
    path = zipped(tmp_path / "export.zip", {"1.dcm": written(tmp_path)[0].read_bytes()})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(CaseRefusedError, match="truncated"):
        list_files(path)


def test_dicom_is_found_under_any_name_unless_it_lies_with_its_converted_case(tmp_path):
    file = written(write_case(tmp_path / "done", "done-{}.nii") / "dicom")[0]
    wanted = [tmp_path / name for name in ("a/x.bin", "b/1.img", "c/IM1")]
    for path in wanted:
        path.parent.mkdir()
        shutil.copy(file, path)
    wanted.insert(0, zipped(tmp_path / "new.zip", {"I0": file.read_bytes()}))
    zipped(tmp_path / "notes.zip", {"a.txt": b"text"})
    (cases, unused), dicom = survey_with_dicom(tmp_path)
    assert ([case.name for case in cases], list(unused), dicom) == (["done"], [file.parent], wanted)


def test_a_pseudonym_depends_on_more_than_can_be_guessed():
    person = Person("1234", "Doe^Jo", "19700213")
    assert pseudonym("case", "1.2.3", person) == "case-5624896b1447"  # Users' folders have such names.
    assert pseudonym("case", "1.2.4", person) != pseudonym("case", "1.2.3", person)
    assert person._replace(name="Roe^Jo").key == person.key != person._replace(birth="19710213").key


@pytest.mark.parametrize(
    "text", ["NÚÑEZ", "nunez", "T2NunezJo", "Ann", "MRN 00-4711", "4711", "19700203", "3.2.1970", "02/03/70", "A77-123"]
)
def test_identifiers_are_concealed_in_any_spelling(text):
    conceal = Concealer([Person("004711", "Núñez^Ann", "19700203", accession="A77123")])
    assert "***" in conceal(f"{text} t2")
    assert conceal("T2 planning é") == "T2 planning é"


def test_visits_count_days_from_a_patients_first():
    dates = {"a": ("p", "2024-03-01", "15"), "b": ("p", "2023-12-31", "09"), "c": ("p", "2024-03-01", "08")}
    dates |= {"d": ("q", "2020-01-01", "09"), "e": ("q", "", "")}
    mapping = {name: [dict(zip(("patient", "date", "time"), row, strict=True))] for name, row in dates.items()}
    assert visits(mapping) == {"b": "day-0", "c": "day-61-1", "a": "day-61-2", "d": "day-0"}


A, B, C = (f"s-{letter * 12}" for letter in "abc")


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_only_changed_roles_are_corrections_however_the_table_is_saved(tmp_path, separator, encoding):
    rows = [("Série",), ("Role", "Series", "automatic"), (" t1ce ", A, "?"), ("flair", B, "FLAIR"), ("", C, "T2"), ()]
    (path := tmp_path / "series.csv").write_text("\r\n".join(map(separator.join, rows)), encoding, newline="")
    assert {series: one.role for series, one in read_corrections(path).items()} == {A: "T1c", C: "none"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(f"{A},T3", "line 2: the role is 'T3'"), ("7,T1", "no series' ID"), (f"{A},T1\n{A},T2", "line 3")],
)
def test_a_mistake_in_the_table_names_its_line(tmp_path, rows, cause):
    (path := tmp_path / "series.csv").write_text(f"series,role\n{rows}")
    with pytest.raises(InputError, match=cause):
        read_corrections(path)
