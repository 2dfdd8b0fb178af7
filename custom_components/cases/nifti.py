"""One image file, as NIfTI whatever its format: its header, checked before memory is taken, and its voxels."""

import math
import zlib
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling

from custom_components.cases.formats import ITK_SUFFIXES, MAX_COMPRESSION, as_nifti, open_itk, read_itk
from custom_components.errors import CaseRefusedError, is_out_of_memory
from custom_components.files import write_bytes

MAX_VOXELS = 2**28  # in one volume, so 1024³ in a case
FIELD_OF_VIEW_MM = (10, 1000)
_UNREADABLE: tuple[Any, ...] = (
    *(ImageFileError, HeaderDataError, OSError, EOFError, zlib.error, isal_zlib.error, ValueError, OverflowError),
    RuntimeError,  # SimpleITK's
)
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_CHUNK_BYTES = 2**16


def open_nifti(path: Path) -> nib.Nifti1Image:
    """The image with its voxels unread, if its header describes something that a head scan could be."""
    return _open(path)[0]


def count_volumes(path: Path) -> int:
    return volumes_in(open_nifti(path))


def volumes_in(image: nib.Nifti1Image) -> int:
    """Along the fourth axis or, in ITK's vector images, the fifth."""
    return math.prod(image.shape[3:])


def affine_mm(image: nib.Nifti1Image) -> np.ndarray:
    """The voxel-to-world affine in millimetres, whatever units the header uses."""
    scale = mm_per_unit(image.header)
    return np.diag([scale, scale, scale, 1.0]) @ image.affine


def mm_per_unit(header: nib.Nifti1Header) -> float:
    """An invalid code, on which nibabel's ``get_xyzt_units`` raises, counts as millimetres."""
    return {1: 1e3, 3: 1e-3}.get(int(header["xyzt_units"]) % 8, 1.0)


def read_voxels(path: Path) -> tuple[nib.Nifti1Image, np.ndarray]:
    """The image and its scaled voxels as (X, Y, Z, volumes)."""
    image, stored = _open(path)
    try:
        voxels = read_itk(path) if path.suffix.lower() in ITK_SUFFIXES else _read_stored(stored)
    except _UNREADABLE as error:
        if is_out_of_memory(error):
            raise
        raise CaseRefusedError(f"{path} is truncated or damaged: {_cause(error)}") from error
    if voxels.dtype.kind not in "iuf":
        raise CaseRefusedError(f"{path} does not hold plain numbers; convert it to a grey-value image")
    return image, voxels.reshape((*image.shape[:3], -1), order="F")


def write_nifti(path: Path, voxels: np.ndarray, like: nib.Nifti1Header) -> None:
    """Write ``voxels`` as ``.nii.gz`` with the geometry of ``like`` and none of its free text."""
    kind = nib.Nifti2Image if isinstance(like, nib.Nifti2Header) else nib.Nifti1Image
    image = kind(voxels, None, dtype=voxels.dtype)
    for field in _GEOMETRY_FIELDS:
        image.header[field] = like[field]
    write_bytes(path, igzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


def _open(path: Path) -> tuple[nib.Nifti1Image, Any]:
    """The image as NIfTI, and where nibabel finds its voxels. ``extra["unoriented"]`` is set if axes are guessed."""
    is_itk = path.suffix.lower() in ITK_SUFFIXES
    try:
        loaded: Any = open_itk(path) if is_itk else nib.load(path)
        if not isinstance(loaded, nib.AnalyzeImage) or loaded.get_data_dtype().kind not in "iuf":
            raise ValueError("it does not hold plain numbers; convert it to a grey-value NIfTI image")
        if isinstance(loaded, nib.Nifti1Pair):
            image: Any = loaded
            image.extra["unoriented"] = not image.header["qform_code"] and not image.header["sform_code"]
        else:
            image = as_nifti(loaded.shape, loaded.affine)
            image.extra["unoriented"] = not Path(str(loaded.file_map["mat"].filename)).is_file()
    except _UNREADABLE as error:
        kind = path.suffix[1:].upper() if is_itk else "NIfTI"
        raise CaseRefusedError(f"{path} cannot be read as {kind}: {_cause(error)}") from error
    _check_header(path, image)
    return image, loaded.dataobj


def _check_header(path: Path, image: nib.Nifti1Image) -> None:
    shape, affine = image.shape, affine_mm(image)
    if len(shape) < 3 or min(shape) < 1 or sum(size > 1 for size in shape[3:]) > 1:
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


def _read_stored(proxy: nib.arrayproxy.ArrayProxy) -> np.ndarray:
    """Memory grows with what the file holds, not with what its header claims."""
    path, count = Path(proxy.file_like), math.prod(proxy.shape)
    needed = proxy.offset + count * proxy.dtype.itemsize
    if path.suffix.lower() == ".gz":
        content: Any = _decompress(path, needed)
    else:
        content = np.fromfile(path, np.uint8, min(needed, path.stat().st_size))
    if len(content) < needed:
        raise EOFError(f"it has {len(content):,} of {needed:,} bytes")
    voxels = np.frombuffer(content, proxy.dtype, count, proxy.offset).reshape(proxy.shape, order="F")
    return apply_read_scaling(voxels, proxy.slope, proxy.inter)


def _decompress(path: Path, needed: int) -> np.ndarray:
    """Gzip members up to the one that completes ``needed`` bytes, with their checksums. The rest is ignored."""
    content, filled = np.empty(min(needed, path.stat().st_size * MAX_COMPRESSION), np.uint8), 0
    stream, pending = isal_zlib.decompressobj(31), b""
    with path.open("rb") as file:
        while True:
            chunk = pending or file.read(_CHUNK_BYTES)
            part = stream.decompress(chunk, 4 * _CHUNK_BYTES)  # small parts stay in the processor's cache
            count = min(len(part), len(content) - filled)
            content[filled : filled + count] = np.frombuffer(part, np.uint8, count)
            filled, pending = filled + count, stream.unconsumed_tail
            if stream.eof and filled == needed:
                return content
            if stream.eof:
                stream, pending = isal_zlib.decompressobj(31), stream.unused_data
            elif not chunk and not part:
                raise EOFError(f"it ends too early, after {filled:,} of {needed:,} bytes")


def _cause(error: Exception) -> str:
    """One line. SimpleITK gives the place in its source first."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if isinstance(error, RuntimeError) else 0]
