"""A DICOM SEG as a map of levels on the series that it was drawn on."""

import contextlib
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.errors import InvalidDicomError

from custom_components.cases import write_nifti
from custom_components.cases.formats import as_nifti
from custom_components.cases.nifti import MAX_VOXELS
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError
from custom_components.preparation.frames import Frame, frames_of, series_stack
from custom_components.preparation.placing import LABEL_SCHEME, resample_levels
from custom_components.preparation.segments import PRODUCT, SEGMENT_TYPES, content_uid
from custom_components.preparation.volume import RAS_TO_LPS, Grid, Volume
from custom_components.regions import LEVELS, meaning_of

_DAMAGED = (
    *(InvalidDicomError, OSError, EOFError, struct.error, AttributeError, LookupError, TypeError, ValueError),
    *(RuntimeError, NotImplementedError),  # from pydicom's decoders
)
_ROUNDING_VOXELS = 0.1


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """pydicom's warnings quote the values that it dislikes, and those may identify the patient."""
    with warnings.catch_warnings(), pydicom.config.disable_value_validation():
        warnings.simplefilter("ignore")
        yield


def open_dicom(path: Path, pixels: bool = True) -> Dataset:
    with _reading(str(path)):
        return pydicom.dcmread(path, stop_before_pixels=not pixels)


def is_seg(dataset: Dataset) -> bool:
    return dataset.get("Modality") == "SEG"


def referenced_series(seg: Dataset) -> set[str]:
    """The UIDs of the series that it was drawn on."""
    studies = [seg, *(seg.get("StudiesContainingOtherReferencedInstancesSequence") or ())]
    series = [one for study in studies for one in study.get("ReferencedSeriesSequence") or ()]
    return {str(one.SeriesInstanceUID) for one in series if one.get("SeriesInstanceUID")}


def is_our_unedited(seg: Dataset) -> bool:
    """Whether it is a result of ours, and so no reference to score against. Without its pixels, any of ours is."""
    if seg.get("ManufacturerModelName") != PRODUCT:
        return False
    with contextlib.suppress(*_DAMAGED):
        return "PixelData" not in seg or seg.SOPInstanceUID == content_uid(seg)
    return False


def read_seg(seg: Dataset, sources: Mapping[str, Sequence[Dataset]], name: str = "the DICOM SEG") -> tuple[str, Volume]:
    """The sequence that ``seg`` was drawn on, and its levels on that series' grid. The innermost segment wins.

    Args:
        seg: with its pixels.
        sources: the headers of a case's series, by sequence.
        name: what messages call it.

    Raises:
        CaseRefusedError: if it is of another patient or series, is damaged, or has a segment of unknown meaning.
    """
    with _reading(name):
        if "PixelData" not in seg:
            raise ValueError("it has no pixels")
        sequence = _owner(seg, sources, name)
        _, grid = series_stack(sources[sequence])
        drawn = _levels(seg, grid, name)
    levels = Volume(resample_levels(drawn, grid), grid.affine)
    before, after = (np.count_nonzero(one.voxels) * one.grid.voxel_ml for one in (drawn, levels))
    if after < 0.5 * before:
        raise CaseRefusedError(f"{name} lies outside the {sequence} that it refers to, or between its slices")
    return sequence, levels


def write_seg_as_label(seg: Dataset, sources: Mapping[str, Sequence[Dataset]], path: Path) -> str:
    """Write it as a NIfTI label in ``LABEL_SCHEME``, and return the sequence that it was drawn on."""
    sequence, levels = read_seg(seg, sources)
    write_nifti(path, encode(levels.voxels, LABEL_SCHEME), as_nifti(levels.voxels.shape, levels.affine).header)
    return sequence


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except CaseRefusedError:
        raise
    except _DAMAGED as error:
        cause = str(error).partition("\n")[0]
        raise CaseRefusedError(f"{name} is damaged, or is no DICOM SEG that can be read: {cause}") from None


def _owner(seg: Dataset, sources: Mapping[str, Sequence[Dataset]], name: str) -> str:
    def differs(keyword: str, header: Dataset) -> bool:
        one, other = (str(dataset.get(keyword) or "").strip() for dataset in (seg, header))
        return bool(one and other and one != other)

    series = referenced_series(seg)
    owners = [sequence for sequence, headers in sources.items() if headers[0].SeriesInstanceUID in series]
    if any(differs("PatientID", sources[sequence][0]) for sequence in owners or sources):
        raise CaseRefusedError(f"{name} is another patient's: its patient ID is not that of the scans")
    if not owners:
        raise CaseRefusedError(f"{name} was drawn on another series than this case's {', '.join(sources)}")
    owners = [sequence for sequence in owners if not differs("FrameOfReferenceUID", sources[sequence][0])]
    if not owners:
        raise CaseRefusedError(f"{name} has another frame of reference than its images, so its place is unclear")
    if len(owners) > 1 and "T1c" not in owners:
        raise CaseRefusedError(f"{name} refers to {' and '.join(owners)}, so it is unclear which it was drawn on")
    return "T1c" if "T1c" in owners else owners[0]


def _levels(seg: Dataset, source: Grid, name: str) -> Volume:
    """On the SEG's own grid, from its first frame to its last."""
    frames, rows, columns = frames_of(seg), int(seg.Rows), int(seg.Columns)
    if int(seg.get("NumberOfFrames") or 1) != len(frames):
        raise ValueError("it does not describe each of its frames")
    grid, indices = _own_grid(frames, source)
    if max(len(frames) / 2, grid.shape[2]) * rows * columns > MAX_VOXELS:
        raise CaseRefusedError(f"{name} is over the limit of {MAX_VOXELS:,} voxels")
    segments = {int(one.SegmentNumber): one for one in seg.SegmentSequence}
    if {meaning_of(one.get("SegmentLabel", "")) for one in segments.values()} - {"background"} == {"WT"}:
        raise CaseRefusedError(f"{name} has only the whole tumour, so its core and enhancing part are unknown")
    levels = np.zeros(grid.shape, dtype=np.uint8, order="F")
    for frame, index, pixels in zip(frames, indices, seg.pixel_array.reshape(-1, rows, columns), strict=True):
        if seg.SegmentationType == "LABELMAP":
            parts = {int(number): pixels == number for number in np.unique(pixels) if number or 0 in segments}
        else:
            number = int(frame.get("SegmentIdentificationSequence", "ReferencedSegmentNumber"))
            parts = {number: pixels > int(seg.get("MaximumFractionalValue") or 1) / 2}
        for number, mask in parts.items():
            if mask.any():
                levels[..., index] = np.maximum(levels[..., index], mask.T * np.uint8(_level(segments[number], name)))
    return Volume(levels, grid.affine)


def _own_grid(frames: Sequence[Frame], source: Grid) -> tuple[Grid, np.ndarray]:
    """The grid, and each frame's index in it. Empty frames are often left out, so their positions do not give it."""
    positions, normal = np.array([frame.position for frame in frames]), frames[0].normal
    if not all(np.allclose(frame.orientation, frames[0].orientation, atol=1e-3) for frame in frames):
        raise ValueError("its frames are not parallel")
    first = frames[int(np.argmin(positions @ normal))]
    offsets, gaps = positions - first.position, np.diff(np.sort(positions @ normal))
    declared = [first.get("PixelMeasuresSequence", key) for key in ("SpacingBetweenSlices", "SliceThickness")]
    axes = (RAS_TO_LPS @ source.affine)[:3, :3].T
    own = max(axes, key=lambda axis: abs(axis @ normal) / np.linalg.norm(axis))
    steps = [abs(float(declared[0] or 0)) * normal, own * np.sign(own @ normal), float(declared[1] or 0) * normal]
    for step in [*steps, gaps.min(initial=1e3, where=gaps > 0.05) * normal]:
        if step @ normal < 0.01:
            continue
        indices = np.rint(offsets @ normal / (step @ normal)).astype(int)
        if np.abs(offsets - np.outer(indices, step)).max() < _ROUNDING_VOXELS * np.linalg.norm(step):
            return first.stack(step, int(indices.max()) + 1), indices
    raise ValueError("its frames do not lie on one grid")


def _level(segment: Dataset, name: str) -> int:
    """By its label or, if that says nothing, by its coded type."""
    label, code = str(segment.get("SegmentLabel", "")), segment.SegmentedPropertyTypeCodeSequence[0]
    coded = next((level for level, concept in SEGMENT_TYPES.items() if concept.value == code.get("CodeValue")), None)
    if coded is None and (meaning := meaning_of(code.get("CodeMeaning", ""))):
        coded = LEVELS[meaning]
    named = LEVELS[meaning] if (meaning := meaning_of(label)) else None
    if len(levels := {named, coded} - {None}) != 1:
        cause = "whose name and coded type disagree" if levels else "of unknown meaning"
        raise CaseRefusedError(
            f"{name} has a segment, number {segment.SegmentNumber}, {cause}; name each for what it shows: oedema, "
            "non-enhancing core or enhancing tumour, and delete any that shows none of them"
        )
    return named if named is not None else int(coded or 0)
