"""Reading a case's voxels into the one form that the rest of the package sees."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from custom_components.cases.case import Case, Source
from custom_components.cases.checks import RawScansError, check_extent, check_headers, check_label
from custom_components.cases.content import NAMES, examine
from custom_components.cases.geometry import ROUNDING_VOXELS, Geometry
from custom_components.cases.nifti import read_voxels
from custom_components.cases.schemes import decode
from custom_components.cases.values import clean
from custom_components.errors import CaseRefusedError
from custom_components.imaging.boxes import Box, bounding_box
from custom_components.preparation.extra import MissingExtraError
from custom_components.regions import SEQUENCES

MAX_TUMOUR_ML = 700


@dataclass(frozen=True)
class Scan:
    """A case's voxels.

    Attributes:
        image: float32 (4, X, Y, Z) in the order of ``SEQUENCES``, in standard axes, cropped to ``box``. Background is
            exactly zero, and so is all of a missing sequence.
        geometry: the grid that masks are written on.
        box: the brain's box within that grid, in standard axes.
        notes: what the user should know about how the case was read.
        flags: signs that the input is wrong, too weak for a refusal or overruled. Do not learn from such a case.
        sources: the files that were read. For a raw case they are the prepared ones.
    """

    image: torch.Tensor
    geometry: Geometry
    box: Box
    notes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    sources: Mapping[str, Source] = field(default_factory=dict)

    @property
    def brain(self) -> torch.Tensor:
        return torch.from_numpy((self.image.numpy() != 0).any(axis=0))

    def uncrop(self, levels: np.ndarray) -> np.ndarray:
        """A map of the brain's box, placed in the whole grid (standard axes)."""
        return self.geometry.uncrop(levels, self.box)


def read_scan(case: Case, allow_missing: bool = False, accept: bool = False) -> Scan:
    """Read and check a case's sequences. The label is not touched.

    If they lie on different grids, are out of register or have the skull on, the case's ``preparer`` prepares them.
    If that fails, they are read as they are, and so refused or flagged.

    Args:
        case: the files.
        allow_missing: admit a case that lacks one sequence.
        accept: turn the refusals for the images' content into flags.

    Raises:
        CaseRefusedError: with the cause, if the case cannot be segmented.
    """
    grids = check_headers(case, allow_missing)
    if case.preparer is None:
        return _read(case, grids, accept)
    geometry, prepared = grids[reference_sequence(grids)], case.preparer.known(case)
    is_one_grid = all(map(geometry.matches, grids.values()))
    if prepared is None and is_one_grid:
        with contextlib.suppress(RawScansError):
            return _read(case, grids, accept, refuse_raw=True)
    try:
        prepared = prepared or case.preparer.prepare(case)
    except CaseRefusedError as failure:
        return _read_unprepared(replace(case, preparer=None), accept, failure)
    if not is_one_grid and all(np.array_equal(matrix, np.eye(4)) for matrix in prepared.transforms.values()):
        with contextlib.suppress(RawScansError):  # The headers were right, so the case needs only resampling.
            return _read(replace(case, flags=prepared.flags), grids, accept, refuse_raw=True)
    return replace(read_scan(prepared, allow_missing, accept), geometry=geometry)


def _read_unprepared(case: Case, accept: bool, failure: CaseRefusedError) -> Scan:
    cause = f"it could not be prepared: {failure}"
    try:
        scan = _read(case, check_headers(case, allow_missing=True), accept)
    except CaseRefusedError as error:
        raise CaseRefusedError(f"{cause}. As it is, {error}") from None
    if isinstance(failure, MissingExtraError) and not scan.flags:
        return replace(scan, notes=(*scan.notes, cause))
    return replace(scan, flags=(*scan.flags, cause))


def _read(case: Case, grids: dict[str, Geometry], accept: bool, refuse_raw: bool = False) -> Scan:
    """With ``refuse_raw``, the first finding that preparation may fix raises ``RawScansError``."""
    reference = reference_sequence(grids)
    geometry = grids[reference]
    paths = list(dict.fromkeys(source.path for source in case.images.values()))
    with ThreadPoolExecutor(min(len(paths), torch.get_num_threads())) as pool:
        files = dict(zip(paths, pool.map(read_voxels, paths), strict=True))

    notes = [f"segmented without {sequence}" for sequence in SEQUENCES if sequence not in grids]
    volumes, backgrounds, boxes = {}, {}, []
    for sequence, source in case.images.items():
        grid = grids[sequence]
        volume, backgrounds[sequence], strays = clean(grid.to_standard(files[source.path][1][..., source.volume or 0]))
        if strays:
            notes.append(f"{sequence} had absurd values in {strays:,} of its voxels, which were replaced")
        if not geometry.matches(grid):
            volume = _resample_brain(volume, grid, geometry)
            notes.append(f"{sequence} was resampled onto the grid of {reference}")
        if not (brain := volume != 0).any():
            raise CaseRefusedError(f"{sequence} ({source.path}) is blank on the grid of {reference}: it has one value")
        volumes[sequence] = volume
        boxes.append(bounding_box(brain))
    if ambiguous := [sequence for sequence, grid in grids.items() if grid.by_qform()]:
        notes.append(f"the qform and sform of {', '.join(ambiguous)} disagree; the sform was used")
    if any(image.extra.get("unoriented") for image, _ in files.values()):
        notes.append("the files do not record their orientation; their axes were taken to run left, forwards and up")

    box = tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True))
    check_extent(box, geometry, volumes[reference])
    image = np.zeros((len(SEQUENCES), *volumes[reference][box].shape), dtype=np.float32)
    for sequence, volume in volumes.items():
        image[SEQUENCES.index(sequence)] = volume[box]
    flags = list(case.flags)
    for finding in examine(image, backgrounds, geometry):
        message = finding.message.replace(NAMES, "check the roles in series.csv") if case.dicom else finding.message
        if finding.is_raw and refuse_raw:
            raise RawScansError(message)
        if finding.refuses and not accept:
            raise CaseRefusedError(f"{message}. If the case is right as it is, name it in accept_cases")
        flags.append(message)
    return Scan(torch.from_numpy(image), geometry, box, (*case.notes, *notes), tuple(flags), case.images)


def read_geometry(case: Case) -> Geometry:
    """The grid that ``read_scan`` gives, from the headers alone."""
    grids = check_headers(case, allow_missing=True)
    return grids[reference_sequence(grids)]


def reference_sequence(grids: dict[str, Geometry]) -> str:
    return "T1c" if "T1c" in grids else min(grids, key=lambda sequence: grids[sequence].voxel_ml)


def read_label(case: Case, geometry: Geometry, is_predicted: bool = False) -> np.ndarray:
    """The case's label as levels on the whole of ``geometry``'s grid, in standard axes.

    ``is_predicted`` admits a model's mask of any size.
    """
    path = check_label(case)
    if case.preparer and path == case.raw_label and (moved := case.preparer.moved_label(case)) is not None:
        return moved
    image, voxels = read_voxels(path)
    grid, stored = Geometry.of(image), decode(voxels[..., 0].T, case).T
    levels = grid.to_standard(stored)
    if not is_predicted and (ml := np.count_nonzero(stored) * grid.voxel_ml) > MAX_TUMOUR_ML:
        raise CaseRefusedError(f"{case.label} marks {ml:.0f} ml, so it is a map of tissues, not of a tumour")
    if geometry.matches(grid, ROUNDING_VOXELS):
        return levels
    if (twin := geometry.by_qform()) and twin.matches(grid, ROUNDING_VOXELS):  # drawn in a program that took the qform
        return geometry.to_standard(twin.to_file(levels))
    if grid.shape == geometry.shape or stored.shape == geometry.header.get_data_shape()[:3]:
        scans = check_headers(case, allow_missing=True).values()
        if not any(scan.matches(grid, ROUNDING_VOXELS) for scan in scans):
            raise CaseRefusedError(
                f"{case.label} has the scan's shape, but another origin, direction or voxel size, so its place is "
                "unclear; save it with the scan's header"
            )
    resampled = geometry.resample(levels, grid, order=0)
    if np.count_nonzero(resampled) * geometry.voxel_ml < 0.5 * np.count_nonzero(levels) * grid.voxel_ml:
        raise CaseRefusedError(f"{case.label} lies outside the scans; save it on their grid")
    return resampled


def _resample_brain(volume: np.ndarray, source: Geometry, target: Geometry) -> np.ndarray:
    """Linear interpolation that does not blend the brain's edge with the background."""
    coverage = target.resample((volume != 0).astype(np.float32), source, order=1)
    values = target.resample(volume.astype(np.float32), source, order=1)
    return np.divide(values, coverage, out=np.zeros_like(values), where=coverage >= 0.5)
