"""Our SEG and SR before other people's programs: dciodvfy, dcmqi and Orthanc."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from custom_components.cases import Source
from custom_components.preparation.seg_reading import is_our_unedited, open_dicom, read_seg
from custom_components.preparation.volume import Volume
from tests.series import GEOMETRIES, parsed, series, volumes_in

SPARSE = dict.fromkeys(("PatientBirthDate", "PatientSex", "StudyID", "AccessionNumber", "ReferringPhysicianName"))
SPARSE |= dict.fromkeys(("StudyTime", "FrameOfReferenceUID", "PositionReferenceIndicator", "SliceThickness"))
ODD = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Åsa", "PatientSex": "unknown"}
ODD |= {"StudyDate": "2024-03-05", "PatientIdentityRemoved": "YES", "LossyImageCompression": "01"}
SOURCES = GEOMETRIES | {"sparse header": SPARSE, "odd header": ODD}


def tool(name, *arguments):
    done = subprocess.run([Path(sys.executable).with_name(name), *arguments], capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def written(folder, source, levels=None, **origin):
    paths = folder / "seg.dcm", folder / "sr.dcm"
    for path, content in zip(paths, source.results(levels, **origin), strict=True):
        path.write_bytes(content)
    return paths


def check(folder, source, levels):
    seg, sr = written(folder, source, levels, needs_review=True)
    for path, kind in ((seg, "Segmentation"), (sr, "EnhancedSR")):
        lines = tool("dciodvfy", path).splitlines()
        assert kind in lines and not [line for line in lines if line.startswith("Error")]

    tool("segimage2itkimage", "--inputDICOM", seg, "--outputDirectory", folder, "--outputType", "nii")
    parts = [Volume.read(Source(path)) for path in folder.glob("*.nii.gz")]
    assert parts and np.array_equal(sum(part.nearest(source.levels.grid).voxels for part in parts), levels)
    for part in parts:  # on the very same voxels, not merely near them
        relative = np.linalg.inv(source.levels.affine) @ part.affine
        assert relative == pytest.approx(relative.round(), abs=1e-3)

    tool("tid1500reader", "--inputDICOM", sr, "--outputMetadata", folder / "sr.json")
    groups = json.loads((folder / "sr.json").read_text())["Measurements"]
    found = {group["TrackingIdentifier"]: float(group["measurementItems"][0]["value"]) for group in groups}
    assert found == volumes_in(parsed(sr.read_bytes()))
    assert found["whole tumour"] == pytest.approx(np.count_nonzero(levels) * source.levels.grid.voxel_ml, abs=1e-3)


@pytest.mark.parametrize("name", SOURCES)
def test_dciodvfy_finds_no_error_and_dcmqi_reads_the_same_voxels(tmp_path, name):
    source = series(tmp_path / "images", **SOURCES[name])
    check(tmp_path, source, source.levels.voxels)


@pytest.mark.parametrize("slices", [[], [-1], [3, 9]])
def test_so_too_with_hardly_any_tumour(tmp_path, slices):
    source = series(tmp_path / "images", tilt=(5, 5, 5))
    levels = np.zeros_like(source.levels.voxels)
    levels[7, 9, slices] = 3
    check(tmp_path, source, levels)


@pytest.mark.parametrize("name", ["oblique", "sagittal"])
def test_a_seg_by_dcmqi_is_read(tmp_path, name):
    source = series(tmp_path / "images", **GEOMETRIES[name])
    image = sitk.ReadImage([str(path) for path in source.paths])
    label = sitk.GetImageFromArray(np.array([0, 2, 1, 4], dtype=np.int16)[source.levels.voxels.T])
    label.CopyInformation(image)
    sitk.WriteImage(label, tmp_path / "label.nrrd")

    def code(value, meaning, scheme="SCT"):
        return {"CodeValue": value, "CodingSchemeDesignator": scheme, "CodeMeaning": meaning}

    kinds = {
        1: code("6574001", "Necrosis"),
        2: code("79654002", "Edema"),
        4: code("C113842", "Enhancing Lesion", "NCIt"),
    }
    segments = [
        {
            "labelID": value,
            "SegmentLabel": f"Segment_{value}",
            "SegmentAlgorithmType": "MANUAL",
            "SegmentedPropertyCategoryCodeSequence": code("49755003", "Morphologically Abnormal Structure"),
            "SegmentedPropertyTypeCodeSequence": kind,
        }
        for value, kind in kinds.items()
    ]
    meta = {"ContentCreatorName": "Test^Tool", "SeriesNumber": "300", "InstanceNumber": "1"}
    (tmp_path / "meta.json").write_text(json.dumps(meta | {"segmentAttributes": [segments]}))
    tool(
        "itkimage2segimage",
        *("--inputImageList", tmp_path / "label.nrrd", "--inputDICOMDirectory", tmp_path / "images"),
        *("--inputMetadata", tmp_path / "meta.json", "--outputDICOM", tmp_path / "seg.dcm"),
    )
    seg = open_dicom(tmp_path / "seg.dcm")
    assert not is_our_unedited(seg)
    assert np.array_equal(read_seg(seg, {"T1c": source.headers})[1].voxels, source.levels.voxels)


def test_orthanc_stores_both_objects_once_in_the_study_of_the_images(tmp_path):
    source = series(tmp_path / "images", **GEOMETRIES["oblique"], **ODD | {"StudyDate": "20240305", "PatientSex": "F"})
    (again := tmp_path / "again").mkdir()
    files = [*source.paths[:2], *written(tmp_path, source), *written(again, source)]
    command = ["unshare", "--map-root-user", "--net", sys.executable, Path(__file__).with_name("archive.py"), tmp_path]
    done = subprocess.run([*command, *files], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    held = json.loads(done.stdout)
    assert held["statuses"] == [0] * len(files)
    assert [held["counts"][f"Count{kind}"] for kind in ("Patients", "Studies", "Instances")] == [1, 1, 4]
    assert sorted(one["MainDicomTags"]["Modality"] for one in held["series"]) == ["MR", "SEG", "SR"]
