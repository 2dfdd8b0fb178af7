"""One NIfTI file: its header, checked before memory is taken, and its voxels."""

import math
import zlib
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from custom_components.errors import CaseRefusedError
from custom_components.files import write_bytes

MAX_VOXELS = 2**28  # in one volume, so 1024³ in a case
FIELD_OF_VIEW_MM = (10, 1000)
_UNREADABLE: tuple[Any, ...] = (
    ImageFileError,
    HeaderDataError,
    OSError,
    EOFError,
    zlib.error,
    isal_zlib.error,
    ValueError,
)
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def open_nifti(path: Path) -> nib.Nifti1Image:
    """The image with its voxels unread, if its header describes something that a head scan could be."""
    try:
        image = nib.load(path)
    except _UNREADABLE as error:
        raise CaseRefusedError(f"{path} cannot be read as NIfTI: {error}") from error
    if not isinstance(image, nib.Nifti1Image) or image.get_data_dtype().kind not in "iuf":
        raise CaseRefusedError(f"{path} does not hold plain numbers; convert it to a grey-value NIfTI image")
    shape, affine = image.shape, affine_mm(image)
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[4:]) > 1:
        raise CaseRefusedError(f"{path} has the shape {shape}; expected a 3-D volume, or several in a 4-D file")
    if math.prod(shape[:3]) > MAX_VOXELS or math.prod(shape) > 4 * MAX_VOXELS:
        raise CaseRefusedError(
            f"{path} declares the shape {shape}, over the limit of {MAX_VOXELS:,} voxels a sequence; resample it"
        )
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise CaseRefusedError(f"{path} has no usable position in space: its affine is singular")
    extent = nib.affines.voxel_sizes(affine) * shape[:3]
    if not FIELD_OF_VIEW_MM[0] <= extent.max() <= FIELD_OF_VIEW_MM[1]:
        raise CaseRefusedError(
            f"{path} covers {' x '.join(f'{side:.4g}' for side in extent)} mm, which is no head; "
            "check its voxel size and units"
        )
    return image


def count_volumes(path: Path) -> int:
    return (*open_nifti(path).shape, 1)[3]


def affine_mm(image: nib.Nifti1Image) -> np.ndarray:
    """The voxel-to-world affine in millimetres, whatever units the header uses."""
    scale = {1: 1e3, 3: 1e-3}.get(int(image.header["xyzt_units"]) % 8, 1.0)
    return np.diag([scale, scale, scale, 1.0]) @ image.affine


def read_voxels(path: Path) -> tuple[nib.Nifti1Image, np.ndarray]:
    """The image and its scaled voxels as (X, Y, Z, volumes)."""
    image = open_nifti(path)
    try:
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            files = {"image": nib.FileHolder(fileobj=file)}
            voxels = np.asanyarray(type(image).from_file_map(files, mmap=False).dataobj)
            file.read(1)  # gzip verifies its checksum only at the end of the stream
    except _UNREADABLE as error:
        raise CaseRefusedError(f"{path} is truncated or damaged: {str(error).splitlines()[0]}") from error
    return image, voxels.reshape((*image.shape[:3], -1), order="F")


def write_nifti(path: Path, voxels: np.ndarray, like: nib.Nifti1Header) -> None:
    """Write ``voxels`` as ``.nii.gz`` with the geometry of ``like`` and none of its free text."""
    kind = nib.Nifti2Image if isinstance(like, nib.Nifti2Header) else nib.Nifti1Image
    image = kind(voxels, None, dtype=voxels.dtype)
    for field in _GEOMETRY_FIELDS:
        image.header[field] = like[field]
    write_bytes(path, igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))
