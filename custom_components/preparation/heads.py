"""Synthetic heads with scalp and skull, written as a scanner's DICOM series, for trials and tests."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from scipy import ndimage

from custom_components.cases import make_phantom
from custom_components.preparation.frames import dataset_of
from custom_components.preparation.volume import RAS_TO_LPS, Grid, Volume, rigid
from custom_components.regions import SEQUENCES

_MARGINS_MM = ((16, 16), (16, 24), (48, 8))
#: T1, T1c, T2 and FLAIR signal, on the scale of ``make_phantom``.
_SIGNAL = {
    "fat": (800, 800, 600, 520),
    "muscle": (330, 380, 190, 250),
    "marrow": (330, 350, 250, 220),
    "bone": (40, 40, 30, 30),
    "fluid": (130, 150, 900, 110),
}
#: A series' description and its repetition, echo and inversion times.
_PROTOCOLS = {
    "T1": ("t1_se", 550, 10, None),
    "T1c": ("t1_se post", 550, 10, None),
    "T2": ("t2_tse", 4500, 100, None),
    "FLAIR": ("t2_flair", 9000, 110, 2500),
}
#: Columns: along a row of pixels, down a column, and from slice to slice.
_PLANES = {
    "axial": [[-1, 0, 0], [0, -1, 0], [0, 0, 1]],
    "coronal": [[-1, 0, 0], [0, 0, -1], [0, -1, 0]],
    "sagittal": [[0, 0, 1], [-1, 0, 0], [0, -1, 0]],
}


class Head(NamedTuple):
    """``image`` (4, X, Y, Z), the tumour's ``levels`` and the ``brain``, on one grid with this ``affine``."""

    image: np.ndarray
    levels: np.ndarray
    brain: np.ndarray
    affine: np.ndarray

    def volume(self, sequence: str) -> Volume:
        return Volume(self.image[SEQUENCES.index(sequence)], self.affine)


def make_head(seed: int, spacing: float = 2.0, tumour: bool = True) -> Head:
    """``make_phantom``'s brain inside fluid, skull and scalp, with eyes and a neck, centred on the origin."""
    phantom = make_phantom(seed, spacing, tumour)
    margins = np.rint(np.divide(_MARGINS_MM, spacing)).astype(int)
    inner, levels = np.pad(phantom.image.numpy(), [(0, 0), *margins]), np.pad(phantom.levels.numpy(), margins)
    origin = -(margins[:, 0] + (np.array(phantom.levels.shape) - 1) / 2) * spacing
    affine = rigid((0, 0, 0), origin) @ np.diag([spacing, spacing, spacing, 1])
    x, y, z = np.ix_(*(at + spacing * np.arange(size) for at, size in zip(origin, levels.shape, strict=True)))

    brain = inner[0] != 0
    away = ndimage.distance_transform_edt(~brain, sampling=spacing)
    face = (x / 62) ** 2 + ((y - 32) / 58) ** 2 + ((z + 62) / 62) ** 2
    neck = np.where(z < -30, (x / 55) ** 2 + ((y + 18) / 58) ** 2, 2)
    eyes = (np.abs(x) - 30) ** 2 + (y - 72) ** 2 + (z + 48) ** 2
    layers = [
        ("fat", (away < 16) | (face < 1) | (neck < 1)),
        ("muscle", (face < 0.8) | (neck < 0.8)),
        ("fat", eyes < 17**2),
        ("fluid", eyes < 12**2),
        ("bone", away < 10),
        ("marrow", away < 7.5),
        ("bone", away < 5.5),
        ("fluid", away < 2.5),
    ]
    image = np.zeros_like(inner)
    for tissue, mask in layers:
        image[:, mask] = np.array(_SIGNAL[tissue])[:, None]
    image = np.where(brain, inner, ndimage.gaussian_filter(image, 1 / spacing, axes=(1, 2, 3)))
    noise = np.random.default_rng(seed).standard_normal(image.shape, dtype=np.float32)
    return Head(np.abs(image + 6 * noise), levels, brain, affine)


def acquire(
    volume: Volume, plane: str, tilt: Sequence[float], voxel: Sequence[float], motion: np.ndarray | None = None
) -> Volume:
    """A scan of ``volume`` after a ``motion``, in slices that are turned by ``tilt`` degrees against ``plane``."""
    volume = volume if motion is None else volume.moved(motion)
    axes = rigid(tilt)[:3, :3] @ _PLANES[plane]
    shape = np.array(volume.voxels.shape)
    centre = (volume.affine @ [*(shape - 1) / 2, 1])[:3]
    extent = np.abs(np.transpose(_PLANES[plane])) @ (shape * volume.grid.spacing)
    return volume.linear(Grid.around(centre, extent, np.array(voxel), axes))


def write_series(
    folder: Path,
    head: Head,
    sequence: str,
    *,
    plane: str = "axial",
    tilt: Sequence[float] = (0, 0, 0),
    voxel: Sequence[float] = (2, 2, 2),
    motion: np.ndarray | None = None,
    multiframe: bool = False,
    **tags: Any,
) -> list[Path]:
    """Write one sequence as MR images, or as one enhanced MR object. See ``acquire`` for the geometry.

    ``tags`` set attributes by their keywords, and None removes one. UIDs follow from the patient's ID, the date and the
    series' number and description, so the same call writes the same bytes.
    """
    scan = acquire(head.volume(sequence), plane, tilt, voxel, motion)
    affine, frames = (RAS_TO_LPS @ scan.affine).round(6), scan.voxels.T.round().astype("<u2")
    positions = [(affine @ [0, 0, index, 1])[:3].round(4).tolist() for index in range(len(frames))]
    shared = _attributes(sequence) | {
        "Rows": frames.shape[1],
        "Columns": frames.shape[2],
        "PixelSpacing": [voxel[1], voxel[0]],
        "SliceThickness": voxel[2],
        "ImageOrientationPatient": (affine[:3, :2] / voxel[:2]).T.ravel().round(7).tolist(),
    }
    named = shared | tags
    study = [str(named[key]) for key in ("PatientID", "StudyDate")]
    series = [*study, str(named["SeriesNumber"]), str(named["SeriesDescription"])]
    shared |= {
        "StudyInstanceUID": uid.generate_uid(entropy_srcs=study),
        "FrameOfReferenceUID": uid.generate_uid(entropy_srcs=[*study, "frame"]),
        "SeriesInstanceUID": uid.generate_uid(entropy_srcs=series),
    }
    if multiframe:
        instances = [_enhanced(shared | tags, positions) | {"PixelData": frames.tobytes()}]
    else:
        instances = [
            shared | {"ImagePositionPatient": position, "PixelData": frame.tobytes()} | tags
            for position, frame in zip(positions, frames, strict=True)
        ]
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{named['SeriesNumber']}-{number:03d}.dcm" for number in range(1, len(instances) + 1)]
    for number, (path, attributes) in enumerate(zip(paths, instances, strict=True), start=1):
        own = uid.generate_uid(entropy_srcs=[*series, str(attributes["SeriesInstanceUID"]), str(number)])
        dataset = dataset_of(**{"SOPInstanceUID": own, "InstanceNumber": number} | attributes)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.save_as(path, enforce_file_format=True)
    return paths


def write_study(folder: Path, seed: int = 0, **tags: Any) -> Head:
    """Write four series in four folders. The head is where the T1c shows it, and a few mm away in the others."""
    head, rng = make_head(seed), np.random.default_rng(seed)
    tags.setdefault("PatientID", f"PH{seed:04d}")
    for sequence in SEQUENCES:
        motion = None if sequence == "T1c" else rigid(rng.uniform(-4, 4, 3), rng.uniform(-5, 5, 3))
        voxel = (2, 2, 2 if sequence == "T1c" else 4)
        write_series(folder / sequence, head, sequence, voxel=voxel, motion=motion, **tags)
    return head


def _attributes(sequence: str) -> dict[str, Any]:
    description, repetition, echo, inversion = _PROTOCOLS[sequence]
    number = ("T1", "T2", "FLAIR", "T1c").index(sequence) + 1
    return {
        "SOPClassUID": uid.MRImageStorage,
        "Modality": "MR",
        "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
        "PatientName": "Phantom^Head",
        "PatientID": "PH0000",
        "PatientBirthDate": "19610417",
        "PatientSex": "O",
        "PatientPosition": "HFS",
        "BodyPartExamined": "BRAIN",
        "StudyDate": "20240305",
        "StudyTime": "090000",
        "StudyID": "1",
        "AccessionNumber": "A0001",
        "ReferringPhysicianName": "",
        "PositionReferenceIndicator": "",
        "Manufacturer": "Phantom",
        "SeriesNumber": number,
        "SeriesDescription": description,
        "SeriesTime": f"09{number}000",
        "AcquisitionTime": f"09{number}000",
        "ContrastBolusAgent": "Gadobutrol" if sequence == "T1c" else None,
        "ScanningSequence": ["SE", "IR"] if inversion else "SE",
        "SequenceVariant": "NONE",
        "ScanOptions": "",
        "MRAcquisitionType": "2D",
        "MagneticFieldStrength": 1.5,
        "EchoTrainLength": 1 if echo < 50 else 15,
        "RepetitionTime": repetition,
        "EchoTime": echo,
        "InversionTime": inversion,
        "FlipAngle": 90,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
    }


def _enhanced(attributes: dict[str, Any], positions: list[list[float]]) -> dict[str, Any]:
    """Move the geometry and the timing into functional groups."""

    def group(*keywords: str) -> list[Dataset]:
        return [dataset_of(**{keyword: attributes.pop(keyword) for keyword in keywords})]

    shared = dataset_of(
        PixelMeasuresSequence=group("PixelSpacing", "SliceThickness"),
        PlaneOrientationSequence=group("ImageOrientationPatient"),
        MRTimingAndRelatedParametersSequence=group("RepetitionTime", "FlipAngle", "EchoTrainLength"),
        MREchoSequence=[dataset_of(EffectiveEchoTime=attributes.pop("EchoTime"))],
        MRModifierSequence=[dataset_of(InversionTimes=attributes.pop("InversionTime"))],
    )
    frames = [
        dataset_of(
            FrameContentSequence=[
                dataset_of(StackID="1", InStackPositionNumber=number, DimensionIndexValues=[1, number])
            ],
            PlanePositionSequence=[dataset_of(ImagePositionPatient=position)],
        )
        for number, position in enumerate(positions, start=1)
    ]
    return attributes | {
        "SOPClassUID": uid.EnhancedMRImageStorage,
        "NumberOfFrames": len(frames),
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
