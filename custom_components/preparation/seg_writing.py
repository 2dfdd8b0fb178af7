"""A mask as a DICOM SEG, and its volumes as a structured report (TID 1500).

highdicom is shown only clean stand-ins for the source images, one for each frame. The patient, the study and the
references are put in afterwards, so no oddity of a scanner's header can stop it, or be quoted in one of its warnings.
"""

import copy
import hashlib
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import highdicom as hd
import nibabel as nib
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import DSfloat

from custom_components import __version__
from custom_components.errors import CaseRefusedError
from custom_components.preparation.frames import Frame, dataset_of, series_stack
from custom_components.preparation.seg_reading import quietly
from custom_components.preparation.segments import (
    ABNORMAL,
    BRAIN,
    NEOPLASM,
    PRODUCT,
    SEGMENT_TYPES,
    content_uid,
    derived_uid,
)
from custom_components.preparation.volume import RAS_TO_LPS, Grid, Volume
from custom_components.regions import LEVEL_COLOURS, LEVEL_NAMES, REGIONS

RESEARCH = "Made by an algorithm. For research use only; not for diagnosis or treatment."
_DOUBT = "The algorithm marked this result as doubtful: review it before any use."
#: Copied from the images, so that an archive files the results with them.
_IDENTITY = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "StudyDescription"),
)
#: A value that does not have this form, even without its separators, is left empty.
_FORMS = {
    "PatientBirthDate": r"\d{8}",
    "StudyDate": r"\d{8}",
    "StudyTime": r"(\d\d){1,2}|\d{6}(\.\d{1,6})?",
    "PatientSex": "[MFO]",
}
_PLACES = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_SEG_SERIES, _SR_SERIES = 9901, 9902


class Origin(NamedTuple):
    """The ``model`` that made a mask, whether a person ``corrected`` it, and whether it ``needs_review``."""

    model: str
    corrected: bool = False
    needs_review: bool = False


def dicom_results(levels: Volume, headers: Sequence[Dataset], origin: Origin) -> tuple[bytes, bytes]:
    """The SEG and SR files of ``levels``, which has the voxels of the series ``headers``, in any order of axes.

    Their UIDs follow from the series, the mask and its ``origin``, so an archive stores a result once.
    """
    with quietly():
        try:
            frames, grid = series_stack(headers)
            _check_same_voxels(levels.grid, grid)
        except ValueError as error:
            raise CaseRefusedError(f"the source series cannot carry a DICOM SEG: {error}") from None
        mask = levels.nearest(grid).voxels.T
        source = frames[0].instance
        key = str(derived_uid(source.SeriesInstanceUID, hashlib.sha256(mask.tobytes()).hexdigest(), *origin))
        seg = _segmentation(mask, frames, grid, origin, key)
        ml = np.bincount(mask[mask > 0], minlength=4) * levels.grid.voxel_ml
        sr = _report(seg, frames, ml, origin, key)
        return _as_file(seg, source), _as_file(sr, source)


def _check_same_voxels(mask: Grid, series: Grid) -> None:
    corners = nib.affines.apply_affine(np.linalg.inv(mask.affine), series.corners()) + 0.5
    is_same = np.allclose(corners.min(axis=0), 0, atol=0.3) and np.allclose(corners.max(axis=0), mask.shape, atol=0.3)
    if not is_same or sorted(mask.shape) != sorted(series.shape):
        raise ValueError("its frames are not the voxels of the mask")


def _segmentation(mask: np.ndarray, frames: Sequence[Frame], grid: Grid, origin: Origin, key: str) -> Dataset:
    """``mask`` is (frames, rows, columns). Only frames with tumour are stored, but dcmqi needs at least two."""
    used = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    if is_padded := len(used) < 2:
        first = min(used[0] if used else len(mask) // 2, len(mask) - 2)
        used = [first, first + 1]
    stand_ins = [_stand_in(frames[index], grid, str(derived_uid("frame", index))) for index in used]
    algorithm = hd.AlgorithmIdentificationSequence(
        PRODUCT, codes.cid7162.ArtificialIntelligence, __version__, parameters={"model": origin.model}
    )
    segments = [
        hd.seg.SegmentDescription(
            level,
            LEVEL_NAMES[level],
            Code(*ABNORMAL),
            Code(*concept),
            "SEMIAUTOMATIC" if origin.corrected else "AUTOMATIC",
            algorithm,
            tracking_uid=derived_uid(key, LEVEL_NAMES[level]),
            tracking_id=LEVEL_NAMES[level],
            anatomic_regions=[Code(*BRAIN)],
            display_color=hd.color.CIELabColor.from_rgb(*LEVEL_COLOURS[level]),
        )
        for level, concept in SEGMENT_TYPES.items()
    ]
    seg = hd.seg.Segmentation(
        stand_ins,
        mask[used],
        "BINARY",
        segments,
        series_instance_uid=derived_uid(key, "SEG"),
        series_number=_SEG_SERIES,
        sop_instance_uid=derived_uid(key),
        content_label="BRAIN_TUMOUR",
        content_description="Brain tumour by an algorithm, for research use only",
        series_description=_description("Tumour segmentation", origin),
        omit_empty_frames=not is_padded,
        device_serial_number="none",
        **_equipment(),
    )
    seg.SOPInstanceUID = seg.file_meta.MediaStorageSOPInstanceUID = content_uid(seg)
    seg.ImageComments, seg.ContentCreatorName = _warning(origin), ""
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = _measures(frames[0], grid)
    for item in (*seg.DimensionOrganizationSequence, *seg.DimensionIndexSequence):
        item.DimensionOrganizationUID = derived_uid(key, "dimensions")

    real = {one.SOPInstanceUID: frames[index] for one, index in zip(stand_ins, used, strict=True)}
    images = [
        groups.DerivationImageSequence[0].SourceImageSequence[0] for groups in seg.PerFrameFunctionalGroupsSequence
    ]
    for image, frame in [(image, real[image.ReferencedSOPInstanceUID]) for image in images]:  # frames share items
        image.update(_reference(frame.instance))
        if frame.number and int(frame.instance.get("NumberOfFrames") or 1) > 1:
            image.ReferencedFrameNumber = frame.number
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [_reference(one) for one in _instances(frames)]
    del seg.SourceImageSequence
    return seg


def _report(seg: Dataset, frames: Sequence[Frame], ml: np.ndarray, origin: Origin, key: str) -> Dataset:
    """A group of measurements for each segment, and one each for the tumour core and the whole tumour."""
    algorithm = hd.sr.AlgorithmIdentification(PRODUCT, __version__, [f"model {origin.model}"])
    series_uid = seg.ReferencedSeriesSequence[0].SeriesInstanceUID

    def group(name: str, finding: Sequence[str], volume: float) -> dict[str, Any]:
        return {
            "tracking_identifier": hd.sr.TrackingIdentifier(derived_uid(key, name), name),
            "finding_type": Code(*finding),
            "finding_sites": [hd.sr.FindingSite(Code(*BRAIN))],
            "measurements": [
                hd.sr.Measurement(
                    codes.SCT.Volume, round(float(volume), 3), Code("mL", "UCUM", "milliliter"), algorithm_id=algorithm
                )
            ],
        }

    source = hd.sr.SourceSeriesForSegmentation(series_uid)
    groups: list[Any] = [
        hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            referenced_segment=hd.sr.ReferencedSegment(
                seg.SOPClassUID, seg.SOPInstanceUID, level, source_series=source
            ),
            **group(LEVEL_NAMES[level], concept, ml[level]),
        )
        for level, concept in SEGMENT_TYPES.items()
    ]
    groups += [
        hd.sr.MeasurementsAndQualitativeEvaluations(**group(name, NEOPLASM, ml[REGIONS[region] :].sum()))
        for name, region in (("tumour core", "TC"), ("whole tumour", "WT"))
    ]
    device = hd.sr.DeviceObserverIdentifyingAttributes(derived_uid("device"), PRODUCT, model_name=PRODUCT)
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)),
        codes.cid100.MRIUnspecifiedBodyRegion,
        groups,
        title=codes.DCM.ImagingMeasurementReport,
    )
    evaluations = hd.sr.ContainerContentItem(
        Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type="CONTAINS"
    )
    comment = hd.sr.TextContentItem(codes.DCM.Comment, _warning(origin), "CONTAINS")
    evaluations.ContentSequence = hd.sr.ContentSequence([comment])
    content[0].ContentSequence.append(evaluations)

    place = {"StudyInstanceUID": seg.StudyInstanceUID, "SeriesInstanceUID": series_uid}
    images = [
        dataset_of(SOPClassUID=one.SOPClassUID, SOPInstanceUID=one.SOPInstanceUID, **place)
        for one in _instances(frames)
    ]
    return hd.sr.EnhancedSR(
        [seg, *images],
        content[0],
        series_instance_uid=derived_uid(key, "SR"),
        series_number=_SR_SERIES,
        sop_instance_uid=derived_uid(key, "volumes"),
        series_description=_description("Tumour volumes", origin),
        is_complete=True,
        **_equipment(),
    )


def _stand_in(frame: Frame, grid: Grid, instance_uid: str) -> Dataset:
    header = frame.instance
    image = dataset_of(
        **dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex"), ""),
        **dict.fromkeys(("AccessionNumber", "StudyID", "StudyDate", "StudyTime"), ""),
        **{key: header.get(key) or derived_uid(header.SeriesInstanceUID, key) for key in _PLACES},
        SOPClassUID=uid.MRImageStorage,
        SOPInstanceUID=instance_uid,
        Modality="MR",
        Rows=header.Rows,
        Columns=header.Columns,
        ImagePositionPatient=_decimals(frame.position),
        ImageOrientationPatient=_decimals(_orientation(grid)),
        LossyImageCompression="01" if header.get("LossyImageCompression") == "01" else "00",
    )
    image.update(*_measures(frame, grid))
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return image


def _orientation(grid: Grid) -> np.ndarray:
    """The first frame's, since the others' may differ from it in the last digit."""
    return ((RAS_TO_LPS @ grid.affine)[:3, :2] / grid.spacing[:2]).T.ravel()


def _measures(frame: Frame, grid: Grid) -> list[Dataset]:
    """A slice stands for all the space up to its neighbours, as it does in the volumes."""
    measures, mm = Dataset(), abs((RAS_TO_LPS @ grid.affine)[:3, 2] @ frame.normal)
    measures.PixelSpacing = _decimals(grid.spacing[1::-1])
    measures.SliceThickness = measures.SpacingBetweenSlices = _decimals(np.array([mm]))[0]
    return [measures]


def _decimals(values: np.ndarray) -> list[DSfloat]:
    return [DSfloat(round(value, 8), auto_format=True) for value in values.tolist()]


def _instances(frames: Sequence[Frame]) -> list[Dataset]:
    return list({frame.instance.SOPInstanceUID: frame.instance for frame in frames}.values())


def _reference(instance: Dataset) -> Dataset:
    return dataset_of(ReferencedSOPClassUID=instance.SOPClassUID, ReferencedSOPInstanceUID=instance.SOPInstanceUID)


def _equipment() -> dict[str, Any]:
    return {
        "instance_number": 1,
        "manufacturer": f"{PRODUCT} (research software)",
        "manufacturer_model_name": PRODUCT,
        "software_versions": __version__,
    }


def _description(what: str, origin: Origin) -> str:
    return f"{what} (AI, research use only{', needs review' if origin.needs_review else ''})"


def _warning(origin: Origin) -> str:
    corrected = "A person has corrected some or all of it." if origin.corrected else ""
    return " ".join(filter(None, [RESEARCH, corrected, _DOUBT if origin.needs_review else ""]))


def _as_file(target: Dataset, source: Dataset) -> bytes:
    """With the patient and the study of ``source``. Text is written as UTF-8, whatever the images use."""
    target.SpecificCharacterSet = "ISO_IR 192"
    for keyword in _IDENTITY:
        if not (value := source.get(keyword)):
            continue
        if keyword in _FORMS:
            text = re.sub("[-:/ ]" if keyword == "StudyTime" else "[-./ ]", "", str(value))
            value = text if re.fullmatch(_FORMS[keyword], text) else ""
        elif keyword.endswith("Name"):
            value = str(value)
        setattr(target, keyword, copy.deepcopy(value))
    method = target.get("DeidentificationMethod") or target.get("DeidentificationMethodCodeSequence")
    if target.get("PatientIdentityRemoved") == "YES" and not method:
        del target.PatientIdentityRemoved
    buffer = io.BytesIO()
    target.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
