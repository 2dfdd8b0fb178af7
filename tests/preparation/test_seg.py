import warnings

import highdicom as hd
import numpy as np
import pytest
from pydicom.pixels import pack_bits
from pydicom.sr.codedict import codes

from custom_components.errors import CaseRefusedError
from custom_components.preparation.seg_reading import is_our_unedited, open_dicom, read_seg
from custom_components.preparation.seg_writing import Origin, dicom_results
from custom_components.preparation.volume import Volume, rigid
from tests.series import GEOMETRIES, foreign, parsed, series, volumes_in


@pytest.fixture(scope="module")
def axial(tmp_path_factory):
    return series(tmp_path_factory.mktemp("axial"))


@pytest.fixture
def seg(axial):
    return parsed(axial.results()[0])


def read(seg, source):
    return read_seg(seg, {"T1c": source.headers})[1].nearest(source.levels.grid).voxels


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_each_frame_lies_on_the_image_that_it_refers_to(tmp_path, geometry):
    source = series(tmp_path, **GEOMETRIES[geometry])
    turned = Volume(  # as a NIfTI file has it
        source.levels.voxels[:, ::-1].transpose(2, 0, 1),
        source.levels.affine
        @ [[0, 1, 0, 0], [0, 0, -1, source.levels.voxels.shape[1] - 1], [1, 0, 0, 0], [0, 0, 0, 1]],
    )
    seg = parsed(dicom_results(turned, source.headers[::-1], Origin("model"))[0])
    numbers = {header.SOPInstanceUID: header.InstanceNumber for header in source.headers}
    found = np.zeros_like(source.levels.voxels)
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        (image,) = groups.DerivationImageSequence[0].SourceImageSequence
        index = image.get("ReferencedFrameNumber", numbers[image.ReferencedSOPInstanceUID]) - 1
        found[..., index] += pixels.T * groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    assert np.array_equal(found, source.levels.voxels)
    assert np.array_equal(read(seg, source), source.levels.voxels)


def test_the_objects_belong_to_the_study_and_say_what_they_are(axial):
    seg, sr = map(parsed, axial.results())
    for keyword in ("PatientName", "PatientID", "PatientBirthDate", "StudyInstanceUID", "StudyDate", "AccessionNumber"):
        assert seg[keyword].value == sr[keyword].value == axial.headers[0][keyword].value
    assert seg.FrameOfReferenceUID == axial.headers[0].FrameOfReferenceUID
    assert len({one.SeriesInstanceUID for one in (seg, sr, axial.headers[0])}) == 3
    assert all("AI, research use only" in one.SeriesDescription for one in (seg, sr))
    assert (sr.ContentTemplateSequence[0].TemplateIdentifier, sr.VerificationFlag) == ("1500", "UNVERIFIED")
    segments = hd.seg.Segmentation.from_dataset(seg).SegmentSequence
    kinds = [codes.cid7151.Edema, codes.cid7151.Necrosis, codes.cid7151.EnhancingLesion]
    assert [one.segmented_property_type for one in segments] == kinds
    assert {one.SegmentAlgorithmType for one in segments} == {"AUTOMATIC"}

    one, two, three = np.bincount(axial.levels.voxels.ravel())[1:] * 3.5 * 4.5 * 5 / 1000
    expected = {"oedema": one, "non-enhancing core": two, "enhancing tumour": three}
    expected |= {"tumour core": two + three, "whole tumour": one + two + three}
    assert volumes_in(sr) == pytest.approx(expected, abs=1e-3)


def test_uids_change_with_the_result_and_with_nothing_else(axial):
    def uids(*levels, **origin):
        return {
            uid
            for one in map(parsed, axial.results(*levels, **origin))
            for uid in (one.SOPInstanceUID, one.SeriesInstanceUID)
        }

    first = uids()
    assert first == uids() and len(first) == 4
    assert first.isdisjoint(uids(axial.levels.voxels.clip(0, 2)) | uids(corrected=True))


def test_doubt_and_corrections_are_stated(axial):
    seg, sr = map(parsed, axial.results(corrected=True, needs_review=True))
    assert "needs review" in seg.SeriesDescription and "needs review" in sr.SeriesDescription
    assert {one.SegmentAlgorithmType for one in seg.SegmentSequence} == {"SEMIAUTOMATIC"}


def test_an_empty_mask_has_no_volume(axial):
    seg, sr = map(parsed, axial.results(0 * axial.levels.voxels))
    assert not read(seg, axial).any()
    assert set(volumes_in(sr).values()) == {0}


def test_odd_headers_are_neither_fatal_nor_quoted(tmp_path, caplog):
    odd = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller", "PatientSex": "male"}
    odd |= {"PatientBirthDate": "1961.04.17", "StudyTime": "09:00:00", "FrameOfReferenceUID": None, "StudyID": None}
    source = series(tmp_path, **odd)
    caplog.clear()
    with warnings.catch_warnings(action="error"):
        seg = parsed(source.results()[0])
    assert (seg.PatientName, seg.PatientSex, seg.PatientBirthDate, seg.StudyTime) == (
        "Müller",
        "",
        "19610417",
        "090000",
    )
    assert np.array_equal(read(seg, source), source.levels.voxels)
    assert not caplog.text


def test_a_mask_of_other_voxels_is_refused(axial):
    with pytest.raises(CaseRefusedError, match="not the voxels of the mask"):
        dicom_results(axial.levels.moved(rigid((0, 0, 0), (0, 0, 3))), axial.headers, Origin("model"))
    with pytest.raises(CaseRefusedError, match="unevenly spaced"):
        dicom_results(axial.levels, axial.headers[:9] + axial.headers[10:], Origin("model"))


def test_an_edit_is_seen_although_the_uids_stay(axial, seg):
    assert is_our_unedited(seg)
    pixels = seg.pixel_array.copy()
    pixels[0, 20, 20] ^= 1
    seg.PixelData = pack_bits(pixels)
    assert not is_our_unedited(seg)
    assert np.count_nonzero(read(seg, axial) != axial.levels.voxels) == 1


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_segments_go_by_their_names(axial, kind):
    levels = axial.levels.voxels
    masks = {"Enhancing tumor": levels == 3, "Edema": levels == 1, "NCR": levels == 2}
    if kind != "LABELMAP":
        masks = {"ET": levels == 3, "Whole tumour": levels >= 1, "Tumor core": levels >= 2}
    assert np.array_equal(read(foreign(axial.headers, masks, kind), axial), levels)


def test_single_slices_stay_single_without_a_declared_spacing(axial):
    sparse = np.zeros_like(axial.levels.voxels)
    sparse[10:20, 10:20, [12, 18]] = 1
    seg = foreign(axial.headers, {"oedema": sparse > 0})
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)
    assert np.array_equal(read(seg, axial), sparse)


@pytest.mark.parametrize(("name", "cause"), [("Segment_1", "unknown meaning"), ("WT", "only the whole tumour")])
def test_segments_that_do_not_tell_the_regions_are_refused(axial, name, cause):
    with pytest.raises(CaseRefusedError, match=cause):
        read(foreign(axial.headers, {name: axial.levels.voxels > 0}), axial)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda seg: setattr(seg, "PatientID", "PH0001"), "another patient's"),
        (lambda seg: setattr(seg.ReferencedSeriesSequence[0], "SeriesInstanceUID", "1.2.3"), "another series"),
        (lambda seg: setattr(seg, "FrameOfReferenceUID", "1.2.3"), "another frame of reference"),
        (lambda seg: setattr(seg.SegmentSequence[0], "SegmentLabel", "enhancing"), "name and coded type disagree"),
        (lambda seg: setattr(seg, "PixelData", seg.PixelData[:500]), "damaged"),
        (lambda seg: seg.update({"Rows": 60000, "Columns": 60000}), "over the limit"),
    ],
)
def test_a_wrong_seg_is_refused_without_naming_the_patient(axial, seg, spoil, cause):
    spoil(seg)
    with pytest.raises(CaseRefusedError, match=cause) as error:
        read(seg, axial)
    assert "PH000" not in str(error.value)


@pytest.mark.parametrize("share", [0.01, 0.2, 0.5, 0.99])
def test_a_truncated_file_is_refused(tmp_path, axial, share):
    content = axial.results()[0]
    (tmp_path / "seg").write_bytes(content[: int(share * len(content))])
    with pytest.raises(CaseRefusedError, match="damaged"):
        read(open_dicom(tmp_path / "seg"), axial)
