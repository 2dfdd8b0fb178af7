"""What the images say about the roles that the headers suggest."""

from collections.abc import Sequence

import nibabel as nib
import numpy as np

from custom_components.cases import Scan, Source
from custom_components.cases.content import ENHANCEMENT_LOG_ODDS
from custom_components.cases.preview import Preview
from custom_components.cases.weighting import KINDS, sample_slices, trained_judges
from custom_components.imaging.boxes import bounding_box
from custom_components.preparation.extraction import brain_mask
from custom_components.preparation.volume import Volume

#: By how much the likeliest kind must lead, for the images to settle what the headers leave open.
MIN_KIND_LOG_ODDS = 2.0
MIN_ENHANCEMENT_LOG_ODDS = ENHANCEMENT_LOG_ODDS[0]


def kind_shown(source: Source) -> str | None:
    """T1, T2 or FLAIR, if a raw image of a head plainly is one."""
    volume = Volume.read(source)
    brain = nib.as_closest_canonical(nib.Nifti1Image(volume.voxels * brain_mask(volume, rough=True), volume.affine))
    return brain_kind(brain.get_fdata(dtype=np.float32), nib.affines.voxel_sizes(brain.affine))


def brain_kind(brain: np.ndarray, spacing: Sequence[float]) -> str | None:
    """The same for a skull-stripped image in standard axes."""
    preview = Preview.of(np.ascontiguousarray(brain[bounding_box(brain != 0)])[None], spacing)
    (first, second), (kind, _) = trained_judges().kind(*sample_slices(preview))[0].topk(2)
    return KINDS[kind] if first - second > MIN_KIND_LOG_ODDS else None


def enhancement(scan: Scan) -> float:
    """The log-odds that T1c has the contrast agent, and not T1. Near zero if both have it, or neither."""
    values, brains = sample_slices(Preview.of(scan.image[:2].numpy(), scan.geometry.spacing), per_axis=12)
    return float(trained_judges().enhancement(values[None], brains[None]))
