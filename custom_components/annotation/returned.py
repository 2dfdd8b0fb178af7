"""Reading a label file that came back onto its scan's voxels."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.spatialimages import HeaderDataError

from custom_components.annotation.slicer import read_nrrd
from custom_components.cases import Geometry
from custom_components.cases.nifti import affine_mm, mm_per_unit, read_voxels
from custom_components.errors import CaseRefusedError


class Labels(NamedTuple):
    """``values`` on the scan's grid, in standard axes. Of named segments, ``unnamed`` marks those called by number."""

    values: np.ndarray
    unnamed: np.ndarray | None = None


def read_returned(path: Path, geometry: Geometry, scheme: str) -> np.ndarray:
    """A label file's values on the scan's grid, in standard axes. It may be cropped, or have another axis order."""
    return read_labels(path, geometry, scheme, {}).values


def read_labels(path: Path, geometry: Geometry, scheme: str, drafts: Mapping[int, np.ndarray]) -> Labels:
    """As :func:`read_returned`. Where the scan's header allows two readings, ``drafts``, by slice, decide."""
    unnamed = None
    if path.suffix.lower() == ".nrrd":
        image, unnamed = read_nrrd(path, scheme)
        voxels = np.asanyarray(image.dataobj)[..., None]
    else:
        image, voxels = read_voxels(path)
    fits = [fit for affine in _affines(geometry) if (fit := _fit(affine_mm(image), voxels.shape[:3], affine, geometry))]
    if voxels.shape[3] > 1 or not fits:
        raise CaseRefusedError(
            f"{path} is not one label map on the scan's grid; check that it is this case's, and correct the draft "
            "without resampling it"
        )
    fits = sorted(dict.fromkeys(fits), key=lambda fit: fit.orientation != ((0, 1), (1, 1), (2, 1)))

    def overlap(fit: _Fit) -> int:
        values = fit.place(voxels[..., 0], geometry)
        return sum(int((values[..., geometry.axial_index(at)][plane > 0] != 0).sum()) for at, plane in drafts.items())

    best = max(fits, key=overlap) if len(fits) > 1 else fits[0]
    return Labels(best.place(voxels[..., 0], geometry), None if unnamed is None else best.place(unnamed, geometry))


class _Fit(NamedTuple):
    """The turns and flips that give a file the axes of the scan's file, and where it then starts."""

    orientation: tuple[tuple[int, int], ...]
    start: tuple[int, ...]

    def place(self, voxels: np.ndarray, geometry: Geometry) -> np.ndarray:
        turned = orientations.apply_orientation(voxels, np.array(self.orientation))
        whole = np.zeros(geometry.header.get_data_shape()[:3], dtype=voxels.dtype, order="F")
        whole[tuple(slice(start, start + size) for start, size in zip(self.start, turned.shape, strict=True))] = turned
        return geometry.to_standard(whole)


def _fit(affine: np.ndarray, shape: tuple[int, ...], scan_affine: np.ndarray, geometry: Geometry) -> _Fit | None:
    relative = np.linalg.inv(scan_affine) @ affine
    orientation = orientations.io_orientation(relative)
    if np.isnan(orientation).any():
        return None
    relative = relative @ orientations.inv_ornt_aff(orientation, shape)
    turned, start = np.array(shape)[np.argsort(orientation[:, 0])], np.rint(relative[:3, 3]).astype(int)
    relative[:3, 3] -= start
    is_inside = (start >= 0).all() and (start + turned <= geometry.header.get_data_shape()[:3]).all()
    if not is_inside or (np.abs(relative - np.eye(4)) @ [*turned, 1]).max() >= 0.05:
        return None
    return _Fit(tuple((int(axis), int(sign)) for axis, sign in orientation), tuple(start.tolist()))


def _affines(geometry: Geometry) -> Iterator[np.ndarray]:
    """Where programs place the scan's file. ITK may take the qform, and takes its voxel sizes from pixdim."""
    yield geometry.file_affine
    header = geometry.header
    scale = mm_per_unit(header)
    sizes = np.abs(header["pixdim"][1:4]) * scale
    forms = [header.get_sform()] if header["sform_code"] else []
    if header["qform_code"]:
        with contextlib.suppress(ValueError, HeaderDataError):  # no program can use such a qform
            forms.insert(0, header.get_qform())
    for form in forms or [np.diag([-1.0, -1, 1, 1])]:
        if np.isfinite(form).all() and np.linalg.matrix_rank(form[:3, :3]) == 3 and sizes.all():
            directions = form[:3, :3] / nib.affines.voxel_sizes(form)
            left, _, right = np.linalg.svd(directions)
            for rotation in (directions, left @ right):
                yield nib.affines.from_matvec(rotation * sizes, form[:3, 3] * scale)
