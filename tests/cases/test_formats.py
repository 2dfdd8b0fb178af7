import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import SimpleITK

from custom_components.cases import find_cases, read_label, read_scan, survey, write_nifti
from custom_components.cases.loading import load_cases
from custom_components.cases.nifti import read_voxels
from custom_components.errors import CaseRefusedError, InputError, summarise_problems
from tests.support import phantom, save, write_case

IMAGE, LEVELS, AFFINE = phantom()


def turned(image):
    return image.as_reoriented([[1, -1], [2, 1], [0, -1]])


def assert_is_the_phantom(case, folder):
    scan = read_scan(case)
    np.testing.assert_array_equal(scan.image, IMAGE[:, *scan.box])
    write_nifti(folder / "mask.nii.gz", scan.geometry.to_file(LEVELS), scan.geometry.header)
    mask = nib.as_closest_canonical(nib.load(folder / "mask.nii.gz"))
    np.testing.assert_allclose(mask.affine, AFFINE, atol=1e-4)
    np.testing.assert_array_equal(mask.dataobj, LEVELS)


@pytest.mark.parametrize(("ending", "files"), [(".nrrd", 5), (".nhdr", 10), (".mha", 5), (".mhd", 10), (".hdr", 10)])
def test_other_formats(tmp_path, ending, files):
    for path in [*write_case(tmp_path, "case-{}.nii", edit=turned).iterdir()]:
        SimpleITK.WriteImage(SimpleITK.ReadImage(path), path.with_suffix(ending), useCompression=ending != ".hdr")
        path.unlink()
    (case,), unused = survey(tmp_path)
    assert (len(case.files), set(case.files), unused) == (files, set(tmp_path.iterdir()), {})
    np.testing.assert_array_equal(read_label(case, read_scan(case).geometry), LEVELS)
    assert_is_the_phantom(case, tmp_path)


def test_analyze_has_no_orientation_and_says_so(tmp_path):
    for name, volume in zip(("t1", "t1ce", "t2", "flair"), IMAGE, strict=True):
        nib.save(nib.AnalyzeImage(volume[::-1], np.diag([-4, 4, 4, 1])), tmp_path / f"a_{name}.hdr")
    scan = read_scan(*find_cases(tmp_path))
    np.testing.assert_array_equal(scan.image, IMAGE[:, *scan.box])
    assert "do not record their orientation" in scan.notes[0]


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha"])
def test_a_vector_image(tmp_path, ending):
    paths = [save(tmp_path / f"{number}.nii", volume, AFFINE, turned) for number, volume in enumerate(IMAGE)]
    (tmp_path / "data").mkdir()
    SimpleITK.WriteImage(SimpleITK.Compose([*map(SimpleITK.ReadImage, paths)]), tmp_path / f"data/a{ending}")
    assert_is_the_phantom(*find_cases(tmp_path / "data", sequence_order="T1,T1c,T2,FLAIR"), tmp_path)


@pytest.mark.parametrize(
    "pack",
    [
        lambda content: gzip.compress(content) + b"\n",
        lambda content: gzip.compress(content) + bytes(512),
        lambda content: b"".join(gzip.compress(content[at : at + 9000]) for at in range(0, len(content), 9000)),
    ],
)
def test_gzip_with_trailing_bytes_or_in_parts(tmp_path, pack):
    (tmp_path / "a.nii.gz").write_bytes(pack(nib.Nifti1Image(IMAGE[0], AFFINE).to_bytes()))
    np.testing.assert_array_equal(read_voxels(tmp_path / "a.nii.gz")[1][..., 0], IMAGE[0])


HUGE = nib.Nifti1Image(np.broadcast_to(0.0, (640, 640, 640)), np.eye(4)).header.binaryblock + bytes(4)
CLAIMS = {
    "a.nii": HUGE,
    "a.nii.gz": gzip.compress(HUGE),
    "a.nrrd": b"NRRD0004\ntype: double\ndimension: 3\nsizes: 640 640 640\nendian: little\nencoding: raw\n\n",
    "a.mha": b"NDims = 3\nDimSize = 640 640 640\nElementType = MET_DOUBLE\nElementDataFile = LOCAL\n",
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_header_that_claims_gigabytes_takes_no_memory(tmp_path, name):
    (tmp_path / name).write_bytes(CLAIMS[name])
    tracemalloc.start()
    with pytest.raises(CaseRefusedError, match="truncated"):
        read_voxels(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize("ending", [".nrrd", ".mha", ".hdr"])
def test_a_file_that_is_not_its_format_is_refused(tmp_path, ending):
    (tmp_path / f"a{ending}").write_text("a note")
    with pytest.raises(CaseRefusedError, match="cannot be read as"):
        read_voxels(tmp_path / f"a{ending}")


def test_any_failure_refuses_one_case_and_only_a_setting_ends_the_run(phantoms):
    def failing(*errors):
        def transform(data):
            if error := errors[cases.index(data["case"])]:
                raise RuntimeError("applying transform") from error
            return data

        return [item.get("refusal") for item in load_cases(cases, transform)]

    cases = find_cases(phantoms)
    memory, odd, sound = failing(MemoryError(), KeyError("x"), None)
    assert ("not enough memory" in memory, odd, sound) == (True, "reading it failed with KeyError: 'x'", None)
    with pytest.raises(RuntimeError):
        failing(None, InputError("size is 0"), None)


def test_many_problems_are_summarised_by_cause():
    problems = {f"P {n}": f"/my data/P {n}/t1.nii.gz cannot be read: no such file" for n in range(1249)}
    lines = summarise_problems({"x": "no T2 was found"} | problems).splitlines()
    assert lines == [
        f"  P 0: {problems['P 0']}",
        "    and likewise 1,248 more: P 1, P 2, P 3, ...",
        "  x: no T2 was found",
    ]
    assert len(summarise_problems({str(n): "x" * n for n in range(99)}).splitlines()) <= 25
