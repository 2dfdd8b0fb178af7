"""One DICOM series to one NIfTI file, by dcm2niix. The result is checked against the series' own headers."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import dcm2niix
import nibabel as nib
import numpy as np

from custom_components.cases.exports import UNREADABLE, opened
from custom_components.cases.nifti import MAX_VOXELS
from custom_components.errors import CaseRefusedError
from custom_components.preparation.kinds import shape_fault
from custom_components.preparation.series import Series

#: No saved defaults, sidecar, compression, comment, rescaling or rotation; and all the files are one image.
_OPTIONS = "-g i -b n -z n -l o -x i -m y -i n -f image"
_TIMEOUT_SECONDS = 600
_TOLERANCE_MM = 0.2


def convert(series: Series, path: Path) -> None:
    """Write ``series`` as the ``.nii`` file ``path``, on its own grid.

    Raises:
        CaseRefusedError: with a cause that completes "the series cannot be used: ".
    """
    if fault := shape_fault(series) or series.gaps():
        raise CaseRefusedError(fault)
    if series.matrix[0] * series.matrix[1] * series.slices > MAX_VOXELS:
        raise CaseRefusedError(f"it is over the limit of {MAX_VOXELS:,} voxels")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        try:
            for number, (_, stream) in enumerate(opened(one.file for one in series.stack)):
                with Path(scratch, f"{number}.dcm").open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
        except UNREADABLE as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise CaseRefusedError("its zip is damaged; copy it again") from None
        command = [dcm2niix.bin, *_OPTIONS.split(), "-c", "", "-o", scratch, scratch]
        try:  # What dcm2niix prints may name the patient.
            is_done = not subprocess.run(command, capture_output=True, timeout=_TIMEOUT_SECONDS).returncode
        except subprocess.TimeoutExpired:
            is_done = False
        results = list(Path(scratch).glob("*.nii"))
        if not is_done or not results:
            raise CaseRefusedError("dcm2niix cannot decode it; export it again, uncompressed")
        if results[1:]:
            raise CaseRefusedError(f"dcm2niix makes {len(results)} images of it, not one")
        _check_grid(nib.nifti1.load(results[0]), series)
        results[0].replace(path)


def _check_grid(image: nib.Nifti1Image, series: Series) -> None:
    """Each slice's first pixel must lie at a corner of its own slice in the image."""
    if sorted(image.shape) != sorted((*series.matrix, series.slices)):
        raise CaseRefusedError(f"dcm2niix gives it the shape {image.shape}, which its headers do not")
    positions = np.array([position for one in series.stack for position in one.positions]) * (-1, -1, 1)
    indices = nib.affines.apply_affine(np.linalg.inv(image.affine), positions)
    errors = np.abs(indices - indices.round()) * nib.affines.voxel_sizes(image.affine)
    is_inside = (indices.round() >= 0).all() and (indices.round() < image.shape).all()
    is_sheared = (np.ptp(indices, axis=0) > 0.5).sum() > 1
    if errors.max() > max(_TOLERANCE_MM, 0.1 * series.step_mm) or not is_inside or is_sheared:
        raise CaseRefusedError("its slices do not lie on one regular grid")
