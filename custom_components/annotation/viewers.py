"""What other programs' viewers need: their names for an axial slice, and a plain file of each sequence."""

from pathlib import Path

import nibabel as nib
import numpy as np

from custom_components.cases import Geometry, Scan, write_nifti
from custom_components.regions import SEQUENCES

#: A slice counts as tilted if its height varies by more than this share of its thickness.
_LEVEL = 0.5


def write_sequence(path: Path, scan: Scan, sequence: str) -> None:
    """One sequence as it was read, as a 3-D file on the grid of the case's masks."""
    voxels = scan.uncrop(scan.image[SEQUENCES.index(sequence)].numpy())
    write_nifti(path, scan.geometry.to_file(voxels), scan.geometry.header)


def itksnap_number(index: int) -> int:
    """ITK-SNAP counts along the file's own axis, from 1."""
    return index + 1


def slicer_position(geometry: Geometry, index: int) -> str:
    """What 3D Slicer shows beside the red view's slider, which is a position. Its voxel indices may be mirrored.

    A tilted slice has no one height. It gets its distance from the origin, as shown after *Rotate to volume plane*.
    """
    axes = geometry.affine[:3, :3]
    centre = [(geometry.shape[0] - 1) / 2, (geometry.shape[1] - 1) / 2, geometry.axial_index(index)]
    point = nib.affines.apply_affine(geometry.affine, centre)
    if np.abs(axes[2, :2]) @ geometry.shape[:2] <= _LEVEL * geometry.spacing[2]:
        return f"S {round(point[2], 1) + 0:.1f} mm"
    normal = np.cross(axes[:, 0], axes[:, 1])
    return f"tilted, {round(point @ normal / np.linalg.norm(normal), 1) + 0:.1f} mm"
