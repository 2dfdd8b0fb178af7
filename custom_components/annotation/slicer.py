"""3D Slicer's ``.seg.nrrd``: named segments, in one or more layers, often cropped."""

import re
import zlib
from pathlib import Path

import nibabel as nib
import nrrd
import numpy as np

from custom_components.cases.nifti import MAX_VOXELS
from custom_components.cases.schemes import SCHEMES, encode
from custom_components.errors import CaseRefusedError
from custom_components.regions import LEVELS, meaning_of

NAME_THE_SEGMENTS = "name each segment for what it shows: oedema, non-enhancing core or enhancing tumour"
#: The segment with which our MONAI Label app points out the chosen slices. It is never an annotation.
MARKER = "slices to correct"
_TO_RAS = {
    "left-posterior-superior": (-1, -1, 1),
    "left-anterior-superior": (-1, 1, 1),
    "right-anterior-superior": (1, 1, 1),
}
_TO_RAS |= {"".join(word[0] for word in name.split("-")): signs for name, signs in _TO_RAS.items()}


def read_nrrd(path: Path, scheme: str) -> tuple[nib.Nifti1Image, np.ndarray | None]:
    """A segmentation as one label map with the values of ``scheme``. Where segments overlap, the innermost wins.

    With it come the voxels whose segment has a number for a name; None for a plain label map.
    """
    try:
        header = nrrd.read_header(str(path))
        if np.prod(header["sizes"], dtype=float) > MAX_VOXELS or {"data file", "datafile"} & header.keys():
            raise ValueError("it is over the limit in size, or keeps its voxels in another file")
        voxels, header = nrrd.read(str(path))
        affine = nib.affines.from_matvec(np.array(header["space directions"][-3:]).T, header["space origin"])
        affine = np.diag([*_TO_RAS[header["space"].lower()], 1]) @ affine
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < 4:
            raise ValueError("it has no usable position in space")
        segments = [key.removesuffix("_Name") for key in header if re.fullmatch(r"Segment\d+_Name", key)]
        if not segments and voxels.ndim == 3:
            return nib.Nifti1Image(voxels.astype(np.float32), affine), None
        if not segments and voxels.any():
            raise ValueError("it has layers, but names no segments")
        layers = voxels.reshape((-1, *voxels.shape[-3:]))
        masks = {}
        for segment in segments:  # Before Slicer 4.11 each segment had its own layer, and neither field.
            layer = int(header.get(f"{segment}_Layer", segment.removeprefix("Segment") if len(layers) > 1 else 0))
            masks[segment] = layers[layer] == int(header.get(f"{segment}_LabelValue", 1))
    except (nrrd.NRRDError, OSError, KeyError, IndexError, ValueError, zlib.error, StopIteration) as error:
        raise CaseRefusedError(f"{path} cannot be read as a segmentation: {error!r}") from error
    levels = np.zeros(layers.shape[1:], dtype=np.uint8)
    unnamed = np.zeros(levels.shape, dtype=bool)
    for segment, mask in masks.items():
        if mask.any():
            name = header[f"{segment}_Name"]
            level = 0 if name == MARKER else level_named(name, scheme, path)
            inner = mask & (levels < level)
            levels[inner], unnamed[inner] = level, meaning_of(name) is None
    return nib.Nifti1Image(encode(levels, scheme), affine), unnamed


def level_named(name: str, scheme: str, path: Path) -> int:
    """By the name's meaning. Slicer calls the segment that it makes of a draft's value N ``Segment_N``."""
    if meaning := meaning_of(name):
        return LEVELS[meaning]
    number = re.fullmatch(r"(?:segment|label)?[-_ ]?(\d+)", name.lower())
    if number and int(number[1]) in SCHEMES[scheme]:
        return SCHEMES[scheme][int(number[1])]
    raise CaseRefusedError(
        f"{path} has a segment {name!r}; {NAME_THE_SEGMENTS}, and delete any that shows none of them"
    )
