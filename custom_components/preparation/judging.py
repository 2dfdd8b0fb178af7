"""What the images say about the roles that the headers suggest."""

import nibabel as nib
import numpy as np

from custom_components.cases import Source
from custom_components.cases.preview import Preview
from custom_components.cases.weighting import KINDS, sample_slices, trained_judges
from custom_components.imaging.boxes import bounding_box
from custom_components.preparation.extraction import brain_mask
from custom_components.preparation.volume import Volume

#: By how much the likeliest kind must lead, for the images to settle what the headers leave open.
MIN_KIND_LOG_ODDS = 2.0


def kind_shown(source: Source) -> str | None:
    """T1, T2 or FLAIR, if a raw image of a head plainly is one."""
    volume = Volume.read(source)
    image = nib.as_closest_canonical(nib.Nifti1Image(volume.voxels * brain_mask(volume, rough=True), volume.affine))
    brain, spacing = image.get_fdata(dtype=np.float32), nib.affines.voxel_sizes(image.affine)
    preview = Preview.of(np.ascontiguousarray(brain[bounding_box(brain != 0)])[None], spacing)
    (first, second), (kind, _) = trained_judges().kind(*sample_slices(preview))[0].topk(2)
    return KINDS[kind] if first - second > MIN_KIND_LOG_ODDS else None
