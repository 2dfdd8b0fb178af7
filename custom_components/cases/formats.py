"""The file formats beside NIfTI: their endings, their separate data files, and NRRD and MetaImage through SimpleITK."""

import contextlib
import math
import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

ENDING = re.compile(r"\.(nii(\.gz)?|hdr(\.gz)?|nrrd|nhdr|mha|mhd)$", re.IGNORECASE)
ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
_ANALYZE = re.compile(r"\.(hdr|img)(\.gz)?$", re.IGNORECASE)
_DATA_FILE = re.compile(rb"^(?:data ?file *:|ElementDataFile *=) *(?!LOCAL\s*$)(\S.*?)\s*$", re.I | re.M)
MAX_COMPRESSION = 1032  # deflate's


def companions(path: Path) -> list[Path]:
    """The other files that an image is stored in, if ``path`` is only its header."""
    if ending := _ANALYZE.search(path.name):
        stem, others = path.name[: ending.start()], (".hdr", ".img", ".hdr.gz", ".img.gz", ".mat")
        options = [path.with_name(stem + (other.upper() if ending[1].isupper() else other)) for other in others]
        return [option for option in options if option != path and option.is_file()]
    if path.suffix.lower() in (".nhdr", ".mhd"):
        with contextlib.suppress(OSError), path.open("rb") as file:  # reading the image will report it
            return [
                path.parent / name.decode(errors="surrogateescape") for name in _DATA_FILE.findall(file.read(2**20))
            ]
    return []


def open_itk(path: Path) -> nib.Nifti1Image:
    """The NIfTI image of the same shape and position, filled with zeros that take no memory."""
    reader = _reader(path)
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    affine = np.eye(4)
    if (axes := len(size)) >= 3:
        affine[:3, :3] = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:3, :3]
        affine[:3, 3] = reader.GetOrigin()[:3]
        affine[:2] *= -1  # ITK's world axes point left and back
    shape = (*size, components) if components > 1 and axes >= 3 else size
    return as_nifti(shape, affine)


def read_itk(path: Path) -> np.ndarray:
    """The voxels, with the file's first axis first and any components last."""
    import SimpleITK  # slow to import, and seldom needed

    reader = _reader(path)
    stored = sum(file.stat().st_size for file in (path, *companions(path)))
    if math.prod(reader.GetSize()) * reader.GetNumberOfComponents() > stored * MAX_COMPRESSION:
        raise EOFError(f"its {stored:,} bytes cannot hold the shape {reader.GetSize()}")
    voxels = SimpleITK.GetArrayFromImage(reader.Execute()).T
    return np.moveaxis(voxels, 0, -1) if reader.GetNumberOfComponents() > 1 else voxels


def as_nifti(shape: tuple[int, ...], affine: np.ndarray) -> nib.Nifti1Image:
    image = nib.Nifti1Image(np.broadcast_to(np.uint8(0), shape), affine)
    image.header.set_xyzt_units("mm")
    return image


def _reader(path: Path) -> Any:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")
    reader.SetFileName(str(path).encode().decode())  # a name that is not valid text would crash the process
    reader.ReadImageInformation()
    return reader
