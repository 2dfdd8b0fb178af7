"""Reading a case's voxels into the one form that the rest of the package sees."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from custom_components.cases.case import Case
from custom_components.cases.checks import check_extent, check_headers, check_label, check_scan
from custom_components.cases.geometry import Geometry
from custom_components.cases.nifti import read_voxels
from custom_components.cases.schemes import decode
from custom_components.errors import CaseRefusedError
from custom_components.imaging.boxes import Box, bounding_box
from custom_components.regions import SEQUENCES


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
    """

    image: torch.Tensor
    geometry: Geometry
    box: Box
    notes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @property
    def brain(self) -> torch.Tensor:
        return torch.from_numpy((self.image.numpy() != 0).any(axis=0))

    def uncrop(self, levels: np.ndarray) -> np.ndarray:
        """A map of the brain's box, placed in the whole grid (standard axes)."""
        whole = np.zeros(self.geometry.shape, dtype=levels.dtype, order="F")
        whole[self.box] = levels
        return whole


def read_scan(case: Case, allow_missing: bool = False, accept: bool = False) -> Scan:
    """Read and check a case's sequences. The label is not touched.

    ``accept`` turns a refusal for the images' content into a flag.

    Raises:
        CaseRefusedError: with the cause, if the case cannot be segmented.
    """
    grids = check_headers(case, allow_missing)
    paths = list(dict.fromkeys(source.path for source in case.images.values()))
    with ThreadPoolExecutor(min(len(paths), torch.get_num_threads())) as pool:
        files = dict(zip(paths, pool.map(read_voxels, paths), strict=True))

    volumes = {}
    for sequence, source in case.images.items():
        voxels = files[source.path][1]
        volumes[sequence] = _zero_background(grids[sequence].to_standard(voxels[..., source.volume or 0]))
        if not volumes[sequence].any():
            raise CaseRefusedError(f"{sequence} ({source.path}) is blank: every voxel has the same value")

    reference = _reference(grids)
    geometry = grids[reference]
    notes = [f"segmented without {sequence}" for sequence in SEQUENCES if sequence not in volumes]
    for sequence, grid in grids.items():
        if not geometry.matches(grid):
            volumes[sequence] = _resample_brain(volumes[sequence], grid, geometry)
            notes.append(f"{sequence} was resampled onto the grid of {reference}")

    box = bounding_box(np.logical_or.reduce([volume.T != 0 for volume in volumes.values()]).T)
    check_extent(box, geometry)
    stacked = np.zeros((len(SEQUENCES), *volumes[reference][box].shape), dtype=np.float32)
    for sequence, volume in volumes.items():
        stacked[SEQUENCES.index(sequence)] = volume[box]
    flags = []
    try:
        check_scan({sequence: stacked[SEQUENCES.index(sequence)] for sequence in volumes}, geometry)
    except CaseRefusedError as error:
        if not accept:
            raise
        flags.append(str(error))
    return Scan(torch.from_numpy(stacked), geometry, box, tuple(notes), tuple(flags))


def read_geometry(case: Case) -> Geometry:
    """The grid that ``read_scan`` gives, from the headers alone."""
    grids = check_headers(case, allow_missing=True)
    return grids[_reference(grids)]


def _reference(grids: dict[str, Geometry]) -> str:
    return "T1c" if "T1c" in grids else min(grids, key=lambda sequence: grids[sequence].voxel_ml)


def read_label(case: Case, geometry: Geometry) -> np.ndarray:
    """The case's label as levels on the whole of ``geometry``'s grid, in standard axes."""
    image, voxels = read_voxels(check_label(case))
    grid = Geometry.of(image)
    levels = grid.to_standard(decode(voxels[..., 0].T, case).T)
    if geometry.matches(grid):
        return levels
    resampled = geometry.resample(levels, grid, order=0)
    if np.count_nonzero(resampled) * geometry.voxel_ml < 0.5 * np.count_nonzero(levels) * grid.voxel_ml:
        raise CaseRefusedError(f"{case.label} lies outside the scans; save it on their grid")
    return resampled


def _zero_background(volume: np.ndarray) -> np.ndarray:
    """Make the background, be it NaN or the constant that fills most corners, zero. Z-scoring undoes the offset."""
    corners = volume[np.ix_(*[[0, -1]] * 3)]
    values, counts = np.unique(corners, return_counts=True)
    background = values[counts.argmax()]
    if counts.max() >= 4 and np.isfinite(background) and background != 0:
        volume = np.subtract(volume, background, dtype=np.result_type(volume, np.float32))
    if volume.dtype.kind == "f" and not np.isfinite(volume).all():
        volume = np.where(np.isfinite(volume), volume, 0)
    return volume


def _resample_brain(volume: np.ndarray, source: Geometry, target: Geometry) -> np.ndarray:
    """Linear interpolation that does not blend the brain's edge with the background."""
    coverage = target.resample((volume != 0).astype(np.float32), source, order=1)
    values = target.resample(volume.astype(np.float32), source, order=1)
    return np.divide(values, coverage, out=np.zeros_like(values), where=coverage >= 0.5)
