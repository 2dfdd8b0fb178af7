"""Raw sequences made into an ordinary case: registered, skull-stripped, and on the grid of the T1c.

The T1c itself is never resampled, so a mask of the case is a mask of the scanner's image, voxel for voxel.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from custom_components.cases import Case, Geometry, Source, write_nifti
from custom_components.cases.alignment import explained_share, match_pairs
from custom_components.cases.content import MAX_DISPLACEMENT_MM, MIN_BRAIN_ML, skull_findings
from custom_components.cases.naming import SUFFIXES
from custom_components.cases.nifti import read_voxels
from custom_components.cases.preview import Preview
from custom_components.cases.reading import reference_sequence
from custom_components.cases.schemes import encode
from custom_components.cases.values import clean
from custom_components.errors import CaseRefusedError
from custom_components.imaging.boxes import bounding_box
from custom_components.preparation.extraction import brain_mask, filled
from custom_components.preparation.overview import overview
from custom_components.preparation.placing import LABEL_SCHEME, place_label
from custom_components.preparation.registration import Pyramid, Registration
from custom_components.preparation.volume import RAS_TO_LPS, Grid, Volume, as_itk_transform
from custom_components.regions import SEQUENCES

#: The brain is extracted from the first of these that is present, and the others are registered to it.
_ANCHORS = ("T1c", "T1", "FLAIR", "T2")
_NEGLIGIBLE_MM = 0.5  # not worth the blur of resampling
_MIN_COVERAGE = 0.5
#: Of 67 real cases, 65 have a likeness over 0.3; another patient's sequence reaches 0.22 at its best fit. Below this,
#: the case is flagged, and it is refused if the likeness and the share of detail explained add up to too little.
_MIN_LIKENESS, _MIN_AGREEMENT = 0.26, 0.35


class Assembly(NamedTuple):
    """The prepared ``case``, the ``facts`` of its preparation as JSON can hold them, and a WebP ``picture``."""

    case: Case
    facts: dict[str, Any]
    picture: bytes


class _Raw(NamedTuple):
    """A sequence in standard axes, less its ``background``."""

    volume: Volume
    background: float
    geometry: Geometry
    is_stripped: bool
    is_integer: bool


def assemble(case: Case, folder: Path, strip: bool | None = None, label_on: str | None = None) -> Assembly:
    """Write ``case`` prepared into ``folder``, with its label, and ``transforms/<sequence>.tfm``.

    Args:
        case: the raw sequences, on any grids.
        folder: is not touched unless all succeeds.
        strip: whether the skull is on. By default each image tells.
        label_on: the sequence that the label was drawn on, if that is known.

    Raises:
        CaseRefusedError: with the cause, if the registration or the extraction fails.
    """
    raws = {name: _read(name, case.images[name], strip) for name in SEQUENCES if name in case.images}
    anchor = next(name for name in _ANCHORS if name in raws)
    reference = reference_sequence({name: raw.geometry for name, raw in raws.items()})
    geometry = raws[reference].geometry
    brain = _brain(anchor, raws[anchor])
    transforms, distances = _register(raws, anchor, reference, brain)

    whole = Grid(geometry.shape, geometry.affine)
    inside = brain.moved(np.linalg.inv(transforms[anchor])).nearest(whole).voxels.view(bool)
    if not inside.any():
        raise CaseRefusedError(f"registration failed: {reference} does not show the brain that {anchor} shows")
    box = bounding_box(inside)
    grid, inside = whole.part(box), inside[box]
    volumes = {name: _resample(raw, transforms[name], grid, inside) for name, raw in raws.items()}
    coverages = {name: float(np.count_nonzero(voxels) / inside.sum()) for name, voxels in volumes.items()}
    likenesses, flags = _check(volumes, coverages, anchor, geometry)

    prepared = replace(
        case,
        images={name: Source(folder / f"{case.name}-{SUFFIXES[name]}.nii.gz") for name in raws},
        transforms={name: matrix.tolist() for name, matrix in transforms.items()},
        prepared=folder,
        preparer=None,
    )
    files = {prepared.images[name].path: geometry.uncrop(voxels, box) for name, voxels in volumes.items()}
    if case.label:
        images = [Volume(voxels, grid.affine) for voxels in volumes.values()]
        label = folder / f"{case.name}-seg.nii.gz"
        files[label] = encode(place_label(case, transforms, whole, images, label_on), LABEL_SCHEME)
        prepared = replace(prepared, label=label, label_scheme=LABEL_SCHEME)
    for path, voxels in files.items():
        write_nifti(path, geometry.to_file(voxels), geometry.header)
    (folder / "transforms").mkdir(exist_ok=True)
    for name, matrix in transforms.items():
        sitk.WriteTransform(as_itk_transform(RAS_TO_LPS @ matrix @ RAS_TO_LPS), folder / "transforms" / f"{name}.tfm")

    facts = {
        "reference": reference,
        "stripped": not all(raw.is_stripped for raw in raws.values()),
        "brain_ml": round(int(inside.sum()) * grid.voxel_ml, 1),
        "sequences": {
            name: {
                "mm": round(distances[name], 2),
                "degrees": round(float(np.degrees(Rotation.from_matrix(matrix[:3, :3]).magnitude())), 2),
                "likeness": round(likenesses[name], 3),
                "coverage": round(coverages[name], 3),
                "voxel_mm": [round(mm, 2) for mm in raws[name].geometry.spacing],
                "transform": matrix.tolist(),
            }
            for name, matrix in transforms.items()
        },
        "notes": [],
        "flags": flags,
    }
    moved = {name: raw.volume.moved(np.linalg.inv(transforms[name])) for name, raw in raws.items()}
    return Assembly(prepared, facts, overview(moved, anchor, Volume(inside, grid.affine)))


def _read(name: str, source: Source, strip: bool | None) -> _Raw:
    image, stored = read_voxels(source.path)
    geometry = Geometry.of(image)
    voxels, background, _ = clean(geometry.to_standard(stored[..., source.volume or 0]))
    if np.count_nonzero(voxels) * geometry.voxel_ml < 20:
        raise CaseRefusedError(f"{name} is blank, or far smaller than a brain")
    has_skull = any(skull_findings(name, voxels, geometry)) if strip is None else strip
    is_integer = stored.dtype.kind in "iu" and stored.dtype.itemsize > 1 and not background
    return _Raw(Volume(voxels, geometry.affine), background, geometry, not has_skull, is_integer)


def _brain(name: str, raw: _Raw) -> Volume:
    """The mask, cropped to itself."""
    if not raw.is_stripped:
        mask = brain_mask(raw.volume, name=name)
        return Volume(mask, raw.volume.affine).cropped(mask)
    signal = raw.volume.voxels != 0
    brain = Volume(signal, raw.volume.affine).cropped(signal)
    if (ml := np.count_nonzero(signal) * brain.grid.voxel_ml) < MIN_BRAIN_ML / 2:
        raise CaseRefusedError(f"{name} shows only {ml:.0f} ml of brain, too little to register; check its voxel size")
    return Volume(filled(brain.voxels), brain.affine)


def _register(
    raws: Mapping[str, _Raw], anchor: str, reference: str, brain: Volume
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """For each sequence, the transform from the ``reference``'s world to its own, and how far that moves the brain."""
    registration = Registration(Pyramid(raws[anchor].volume, raws[anchor].is_stripped), brain)
    found = {anchor: np.eye(4)}
    for name in raws.keys() - {anchor}:
        found[name] = registration.find(Pyramid(raws[name].volume, raws[name].is_stripped))
    transforms, distances = {}, {}
    for name in raws:
        distances[name] = registration.distance(found[name], found[reference])
        is_still = distances[name] < _NEGLIGIBLE_MM
        transforms[name] = np.eye(4) if is_still else found[name] @ np.linalg.inv(found[reference])
    return transforms, distances


def _resample(raw: _Raw, transform: np.ndarray, grid: Grid, brain: np.ndarray) -> np.ndarray:
    """The sequence's own values where it shows the ``brain``, and zero elsewhere, never blended with background."""
    volume = raw.volume.moved(np.linalg.inv(transform))
    box = volume.grid.box_around(grid.corners())
    if any(side.start >= side.stop for side in box):
        return np.zeros(grid.shape, dtype=np.float32)
    volume = Volume(volume.voxels[box], volume.grid.part(box).affine)
    values = volume.linear(grid).voxels
    if raw.is_stripped:
        coverage = Volume(volume.voxels != 0, volume.affine).linear(grid).voxels
        values /= coverage.clip(min=0.4)
    else:
        coverage = Volume(np.ones_like(volume.voxels, dtype=np.uint8), volume.affine).nearest(grid).voxels
    shown = brain & (coverage > 0.4)
    values += raw.background
    if raw.is_integer and np.abs(values).max() < 2**15 - 1:
        values = values.round().astype(np.int16)
    values[values == 0] = 1 if values.dtype == np.int16 else 1e-6 * np.abs(values).max()  # zero means background
    return values * shown


def _check(
    volumes: Mapping[str, np.ndarray], coverages: Mapping[str, float], anchor: str, geometry: Geometry
) -> tuple[dict[str, float], list[str]]:
    """Refuse what failed to register, by another measure than the one optimised. Returns likenesses and flags."""
    names = list(volumes)
    for name, share in coverages.items():
        if share < _MIN_COVERAGE:
            raise CaseRefusedError(
                f"registration failed: at its best fit, {name} shows only {share:.0%} of the brain in {anchor}. "
                "Check that it is a whole scan of this head"
            )
    preview = Preview.of(np.stack(list(volumes.values()), dtype=np.float32), geometry.spacing)
    matches = match_pairs(preview) if len(names) > 1 else {}
    likenesses = {
        name: max((match.likeness for pair, match in matches.items() if channel in pair), default=1.0)
        for channel, name in enumerate(names)
    }
    near = {frozenset(pair): match.likeness for pair, match in matches.items() if match.mm <= MAX_DISPLACEMENT_MM}
    joined = {names.index(anchor)}
    for _ in names:  # a sequence may match the anchor through a third one
        joined = joined.union(*(pair for pair, likeness in near.items() if pair & joined and likeness >= _MIN_LIKENESS))
    if not (apart := [channel for channel in range(len(names)) if channel not in joined]):
        return likenesses, []
    likeness = max((likeness for pair, likeness in near.items() if len(pair & joined) == 1), default=0)
    cause = (
        f"at the best fit, the anatomy in {', '.join(names[channel] for channel in apart)} is unlike that in {anchor}; "
        "check that they are of one patient and one examination, and not spoilt by motion or noise"
    )
    if likeness + explained_share(preview, apart) < _MIN_AGREEMENT:
        raise CaseRefusedError(f"registration failed: {cause}")
    return likenesses, [f"the registration is doubtful: {cause}"]
