"""DICOM results, labels and annotations, through the real bundles."""

import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest

from custom_components.cases import Source, read_label, read_scan
from custom_components.preparation.frames import series_stack
from custom_components.preparation.heads import write_series
from custom_components.preparation.seg_reading import open_dicom, read_seg
from custom_components.preparation.seg_writing import Origin, dicom_results
from custom_components.preparation.volume import Volume, rigid
from custom_components.sites import Cohort
from tests.preparation.exports import brain, write_examination
from tests.series import foreign, head, volumes_in
from tests.support import chosen, run, table

LEVELS = np.array([0, 2, 1, 3], dtype=np.uint8)  # of BraTS 2023's values


def headers_of(paths):
    return [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]


def dice(one, other):
    return 2 * np.count_nonzero((one > 0) & (other > 0)) / (np.count_nonzero(one) + np.count_nonzero(other))


def delivered(folder, headers):
    """The one case's SEG, after checking that it holds the mask and that the SR holds the table's volumes."""
    (row,) = table(folder / "cases.csv")
    assert sorted(path.name for path in (folder / "dicom").iterdir()) == [
        f"{row['case']}-seg.dcm",
        f"{row['case']}-sr.dcm",
    ]
    seg, sr = (open_dicom(folder / "dicom" / f"{row['case']}-{kind}.dcm") for kind in ("seg", "sr"))
    levels, mask = read_seg(seg, {"T1c": headers})[1], Volume.read(Source(folder / "masks" / f"{row['case']}.nii.gz"))
    assert np.array_equal(levels.nearest(mask.grid).voxels, LEVELS[mask.voxels])
    found = [volumes_in(sr)[name] for name in ("enhancing tumour", "tumour core", "whole tumour")]
    assert found == pytest.approx([float(row[f"{region}_ml"]) for region in ("et", "tc", "wt")], abs=0.01)
    return seg, levels


def test_a_head_comes_back_as_a_seg_that_follows_its_mask(tmp_path):
    export, out = tmp_path / "export", tmp_path / "export" / "results"
    t1c = headers_of(write_series(export, head(1), "T1c", plane="sagittal", tilt=(12, -6, 9), multiframe=True))
    for name, motion in (("T1", (3, 0, 0)), ("T2", (0, -20, 5)), ("FLAIR", (9, 9, -14))):
        write_series(export, head(1), name, voxel=(2, 2, 5), motion=rigid(motion, motion[::-1]))

    def segment():
        run("source_unet", dataset_dir=export, output_dir=out)
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in sorted(out.glob("dicom/*"))}

    first = segment()
    seg, levels = delivered(out, t1c)
    assert dice(levels.voxels, Volume(head(1).levels, head(1).affine).nearest(levels.grid).voxels) > 0.85
    assert segment() == first

    (out / "dicom" / next(iter(first))).unlink()
    assert list(segment().values())[1] == list(first.values())[1]
    assert delivered(out, t1c)[0].SOPInstanceUID == seg.SOPInstanceUID

    (mask,) = out.glob("masks/*")
    image = nib.load(mask)
    nib.save(nib.Nifti1Image(np.asarray(image.dataobj).clip(0, 2), None, image.header), mask)
    segment()
    edited, _ = delivered(out, t1c)
    assert edited.SeriesInstanceUID != seg.SeriesInstanceUID
    assert edited.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"


def test_a_seg_in_the_export_is_the_label_unless_it_is_our_own_result(tmp_path):
    files = write_examination(tmp_path / "export")
    t1c, flair = headers_of(files["T1c"]), headers_of(files["FLAIR"])
    truth = Volume(brain().levels, brain().affine)
    ours, _ = dicom_results(truth.nearest(series_stack(t1c)[1]), t1c, Origin("model"))
    (tmp_path / "export" / "ours").write_bytes(ours)
    assert Cohort(tmp_path / "export", prepared_dir=tmp_path / "prepared").cases[0].label is None

    drawn = truth.moved(rigid((0, 0, 0), (0, 6, 0))).nearest(series_stack(flair)[1]).voxels
    foreign(flair, {"ED": drawn == 1, "NCR": drawn == 2, "ET": drawn == 3}).save_as(tmp_path / "export" / "theirs")
    (case,) = Cohort(tmp_path / "export", prepared_dir=tmp_path / "prepared").cases
    assert np.mean(read_label(case, read_scan(case).geometry) == truth.voxels, where=truth.voxels > 0) > 0.97


def test_the_chain_learns_from_a_seg_and_delivers_its_final_mask_as_one(tmp_path):
    files, out = write_examination(tmp_path / "export"), tmp_path / "out"
    t1c, flair = headers_of(files["T1c"]), headers_of(files["FLAIR"])
    settings = {"dataset_dir": tmp_path / "export", "output_dir": out, "method": "none", "max_iterations": 1}
    run("site_adaptation", "workflow", **settings)
    first, levels = delivered(out / "vista", t1c)
    ((name, index),) = chosen(out / "selection")

    corrected = levels.voxels.copy()
    corrected[..., index][corrected[..., index] == 2] = 3
    assert not np.array_equal(corrected, levels.voxels)
    masks = {"oedema": corrected == 1, "necrosis": corrected == 2, "enhancing": corrected == 3}
    stranger = headers_of(write_examination(tmp_path / "other", sequences=["T1c"], PatientID="7")["T1c"])
    for headers, cause in ((stranger, "refers to no series of these cases"), (flair, "draw it on the T1c")):
        foreign(headers, masks).save_as(out / "annotations" / f"{name}.dcm")
        with pytest.raises(SystemExit, match=cause):
            run("site_adaptation", "workflow", **settings)

    (out / "annotations" / f"{name}.dcm").unlink()
    foreign(t1c, masks).save_as(out / "annotations" / "1.2.840.5")
    shutil.copy(out / "vista" / "dicom" / f"{name}-sr.dcm", out / "annotations")
    run("site_adaptation", "workflow", **settings)
    final, levels = delivered(out / "final", t1c)
    assert np.array_equal(levels.voxels[..., index], corrected[..., index])
    assert [one.SegmentSequence[0].SegmentAlgorithmType for one in (first, final)] == ["AUTOMATIC", "SEMIAUTOMATIC"]
