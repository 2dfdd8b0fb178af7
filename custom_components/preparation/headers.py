"""Sorting DICOM files into series by their headers alone. No file's or folder's name plays a part."""

import contextlib
import datetime
import re
import struct
from collections.abc import Iterable
from typing import IO, Any

import pydicom
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UID, MediaStorageDirectoryStorage

from custom_components.cases.exports import File, is_dicom, opened
from custom_components.files import digest
from custom_components.preparation.frames import Frame, frames_of
from custom_components.preparation.identities import Person
from custom_components.preparation.seg_reading import is_our_unedited, quietly, referenced_series
from custom_components.preparation.series import Instance, Series

_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\x00\x00\x00\x00"
#: Values of Image Type that mark another kind of image within one series.
_COMPONENTS = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY", "ADC", "W", "WATER", "F", "FAT", "IP", "OP"}
_NO_AGENT = re.compile(r"(no(ne)?|n/?a|nein|keine?s?|nativ\w*|without|off|0+(\.0*)?|\W*)(\s.*)?", re.IGNORECASE)


def read_series(files: Iterable[File]) -> tuple[list[Series], list[File]]:
    """The series, and the DICOM files that are too damaged to tell which they belong to. Other files are ignored."""
    found: dict[tuple[Any, ...], Series] = {}
    seen, whole, damaged = set(), set(), []
    with quietly():
        for file, stream in opened(files):
            uid = image = None
            try:
                if not is_dicom(file.name, stream.read(132)):
                    continue
                stream.seek(0)
                header = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
                if _sop_class(header) == MediaStorageDirectoryStorage:
                    continue
                uid = (_text(header.get("PatientID")), _text(header.SeriesInstanceUID))
                image = (uid, header.get("SOPInstanceUID"))
                _check_whole(header, stream, file.size)
                key, instance = _key(header), _instance(header, file)
                series = found[key] = found.get(key) or _describe(header, key)
                if series.modality == "SEG":
                    stream.seek(0)
                    series.refers_to |= _drawn_on(pydicom.dcmread(stream, force=True))
                started = _started(header)
            except Exception as error:  # pydicom raises many kinds for a damaged file
                if isinstance(error, MemoryError):
                    raise
                damaged.append((file, uid, image))
                continue
            whole.add(image)
            series.files.append(file)
            series.started = min(filter(None, (series.started, started)), default=None)
            if (identity := (key, image, instance.number, instance.positions)) not in seen:
                seen.add(identity)
                series.instances.append(instance)
    strays = []
    for file, uid, image in damaged:
        owners = [series for series in found.values() if (series.person.id, series.uid) == uid]
        for series in owners:
            series.files.append(file)
            if image not in whole:  # or else the export has an intact copy
                series.damaged.append(file)
        if not owners:
            strays.append(file)
    return list(found.values()), strays


def read_datasets(files: Iterable[File], pixels: bool = False) -> list[Dataset]:
    with quietly():
        return [pydicom.dcmread(stream, stop_before_pixels=not pixels, force=True) for _, stream in opened(files)]


def _sop_class(header: Dataset) -> UID:
    return UID(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID", ""))


def _check_whole(header: Dataset, stream: IO[bytes], size: int) -> None:
    """``stream`` is at the pixels' element, which must end within the file."""
    syntax = header.file_meta.get("TransferSyntaxUID")
    has_pixels = re.search("Image Storage|^Segmentation Storage", _sop_class(header).name)
    if not has_pixels or syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:
        return
    is_implicit, is_little = header.original_encoding
    stream.read(4 if is_implicit else 8)  # the tag, and any value representation
    (length,) = struct.unpack("<I" if is_little else ">I", stream.read(4))
    if length == 0xFFFFFFFF:
        stream.seek(max(stream.tell(), size - 4096))
        is_whole = _END_OF_FRAGMENTS in stream.read()
    else:
        bits = header.Rows * header.Columns * header.BitsAllocated * int(header.get("NumberOfFrames") or 1)
        is_whole = bits // 8 <= length <= size - stream.tell()
    if not is_whole:
        raise EOFError


def _key(header: Dataset) -> tuple[Any, ...]:
    """What the images of one ``Series`` share. UIDs alone are not enough: some anonymisers reuse them."""
    echo = _number(header.get("EchoTime"))
    return (
        *(_text(header.get(keyword)) for keyword in ("PatientName", "PatientBirthDate", "PatientID", "StudyDate")),
        *(_text(header.get(keyword)) for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber")),
        echo and round(echo),
        *sorted(_COMPONENTS & _words(header.get("ImageType"))),
    )


def _instance(header: Dataset, file: File) -> Instance:
    positions = (frame.get("PlanePositionSequence", "ImagePositionPatient") for frame in frames_of(header))
    orientation = _value(header, "PlaneOrientationSequence", "ImageOrientationPatient")
    number = _number(header.get("InstanceNumber"))
    return Instance(
        file,
        None if number is None else int(number),
        _vector(orientation, 6),
        tuple(filter(None, (_vector(position, 3) for position in positions))),
    )


def _describe(header: Dataset, key: tuple[Any, ...]) -> Series:
    technique = _words(header.get("ScanningSequence"))
    technique |= {"SPIN": {"SE"}, "GRADIENT": {"GR"}}.get(header.get("EchoPulseSequence", ""), set())
    if header.get("EchoPlanarPulseSequence") == "YES":
        technique.add("EP")
    if _value(header, "MRModifierSequence", "InversionRecovery") == "YES":
        technique.add("IR")
    number = _number(header.get("SeriesNumber"))
    return Series(
        id=f"s-{digest(key[2:])}",
        person=_person(header),
        study_uid=_text(header.get("StudyInstanceUID")),
        uid=_text(header.SeriesInstanceUID),
        date=_day(header, "StudyDate"),
        number=None if number is None else int(number),
        modality=_text(header.get("Modality")),
        description=_text(header.get("SeriesDescription")) or _text(header.get("ProtocolName")),
        body_part=_text(header.get("BodyPartExamined")),
        image_type=frozenset(_words(header.get("ImageType")) | _words(header.get("AcquisitionContrast"))),
        technique=frozenset(technique),
        tr=_number(_value(header, "MRTimingAndRelatedParametersSequence", "RepetitionTime")) or None,
        te=_number(header.get("EchoTime") or _value(header, "MREchoSequence", "EffectiveEchoTime")) or None,
        ti=_number(header.get("InversionTime") or _value(header, "MRModifierSequence", "InversionTimes")) or None,
        flip=_number(_value(header, "MRTimingAndRelatedParametersSequence", "FlipAngle")) or None,
        b_value=_number(_value(header, "MRDiffusionSequence", "DiffusionBValue")),
        agent=_has_agent(header),
        injected=_moment(_day(header, "AcquisitionDate"), header.get("ContrastBolusStartTime")),
        matrix=(int(header.get("Rows") or 0), int(header.get("Columns") or 0)),
        pixel_mm=_number(_value(header, "PixelMeasuresSequence", "PixelSpacing")),
        declared_images=int(_number(header.get("ImagesInAcquisition")) or 0),
        declared_step=abs(_number(_value(header, "PixelMeasuresSequence", "SpacingBetweenSlices")) or 0) or None,
    )


def _has_agent(header: Dataset) -> bool:
    if administered := _value(header, "ContrastBolusUsageSequence", "ContrastBolusAgentAdministered"):
        return administered == "YES"
    name = _text(header.get("ContrastBolusAgent"))
    return bool(header.get("ContrastBolusAgentSequence")) or not _NO_AGENT.fullmatch(name)


def _drawn_on(seg: Dataset) -> frozenset[str]:
    """Our own results are no labels."""
    return frozenset(() if is_our_unedited(seg) else referenced_series(seg))


def _person(header: Dataset) -> Person:
    others = ("OtherPatientIDs", "OtherPatientNames", "PatientBirthName", "PatientMotherBirthName")
    keywords = ("PatientID", "PatientName", "PatientBirthDate", "IssuerOfPatientID", "AccessionNumber")
    values = [_text(header.get(keyword)) for keyword in keywords]
    return Person._make([*values, " ".join(_text(header.get(keyword)) for keyword in others).strip()])


def _started(header: Dataset) -> datetime.datetime | None:
    """A derived series' own time is that of its making, which says nothing about the contrast agent."""
    if stamp := _text(header.get("AcquisitionDateTime"))[8:]:
        return _moment(_day(header, "AcquisitionDateTime"), stamp)
    if header.get("AcquisitionTime"):
        return _moment(_day(header, "AcquisitionDate"), header.AcquisitionTime)
    if "DERIVED" in _words(header.get("ImageType")):
        return None
    return _moment(_day(header, "SeriesDate"), header.get("SeriesTime"))


def _day(header: Dataset, keyword: str) -> datetime.date | None:
    """The date under ``keyword``, or else the first that the header has."""
    for name in (keyword, "StudyDate", "SeriesDate", "AcquisitionDate"):
        with contextlib.suppress(ValueError):
            return datetime.date.fromisoformat(re.sub(r"\D", "", _text(header.get(name)))[:8])
    return None


def _moment(day: datetime.date | None, time: Any) -> datetime.datetime | None:
    """Anonymisers leave midnight in place of a time."""
    parts = re.match(r"(\d\d):?(\d\d):?(\d\d)?", _text(time))
    hours, minutes, seconds = (int(part) for part in parts.groups("0")) if parts else (0, 0, 0)
    since = datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return datetime.datetime.combine(day or datetime.date.min, datetime.time()) + since if since else None


def _value(header: Dataset, group: str, keyword: str) -> Any:
    """An attribute of a classic image, or of the first frame of an enhanced one."""
    return Frame(header, 1 if header.get("PerFrameFunctionalGroupsSequence") else None).get(group, keyword)


def _text(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, MultiValue) else "" if value is None else str(value).strip()


def _words(value: Any) -> set[str]:
    return set(re.split(r"[\\ ]", _text(value).upper())) - {""}


def _number(value: Any) -> float | None:
    try:
        return float(value[0] if isinstance(value, MultiValue | list) else value)
    except (TypeError, ValueError, IndexError):
        return None


def _vector(value: Any, length: int) -> tuple[float, ...]:
    return tuple(map(float, value)) if isinstance(value, MultiValue) and len(value) == length else ()
