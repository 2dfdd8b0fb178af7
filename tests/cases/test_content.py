"""Scans that are well formed, but are not what their names say."""

import re

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage

from custom_components.cases import find_cases, read_label, read_scan, write_phantoms
from custom_components.cases.alignment import match_pairs
from custom_components.cases.preview import Preview
from custom_components.cases.schemes import encode
from custom_components.cases.weighting import trained_judges
from custom_components.errors import CaseRefusedError
from custom_components.imaging.shifts import SITES, SiteShift
from tests.support import NAMES_2023, phantom, save, write_case

IMAGE, LEVELS, AFFINE = phantom(spacing=3)
BRAIN = IMAGE[0] != 0
NOISE = np.random.default_rng(0).standard_normal(BRAIN.shape)


def read(folder, image, affine=AFFINE, **options):
    for name, volume in zip(NAMES_2023, image, strict=True):
        save(folder / f"case-{name}.nii", volume.astype(np.float32), affine)
    return read_scan(*find_cases(folder), **options)


def replaced(channel, volume):
    image = IMAGE.astype(float)
    image[channel] = volume
    return image


def moved(channel, mm):
    volume = ndimage.shift(IMAGE[channel], np.divide(mm, 3), order=1)
    return np.where(volume != 0, volume, IMAGE[channel]) * BRAIN


@pytest.mark.parametrize(
    ("spacing", "site"), [(2, "low_field"), (6, None), *((4, site) for site in SITES if site != "moving")]
)
def test_phantoms_pass(tmp_path, spacing, site):
    write_phantoms(tmp_path, 1, spacing=spacing, site=site and SiteShift(site))
    scan = read_scan(*find_cases(tmp_path))
    assert scan.flags == scan.notes == ()


CT = 35 - 0.03 * (IMAGE[2] - 400).clip(0) + 3 * NOISE
REFUSED = {
    "T1 looks contrast-enhanced": IMAGE[[1, 0, 2, 3]],
    "T1 looks like a T2, and T2 like a T1": IMAGE[[2, 1, 0, 3]],
    "T1 looks like a FLAIR": IMAGE[[3, 1, 2, 0]],
    "T1c looks like a T2": IMAGE[[0, 2, 1, 3]],
    "T1c looks like a FLAIR": IMAGE[[0, 3, 2, 1]],
    "T2 looks like a FLAIR": IMAGE[[0, 1, 3, 2]],
    "T1 and T1c are the same image": replaced(1, (3 * IMAGE[0] + 80 * NOISE) * BRAIN),
    "T2 and FLAIR are the same image": replaced(3, IMAGE[2] ** 0.8),
    "T2 looks like a mask": replaced(2, BRAIN),
    "FLAIR looks like a label map": replaced(3, LEVELS),
    "T1 looks like a CT, with air at -1000": replaced(0, np.where(BRAIN, CT, -1000)),
    "FLAIR looks like a CT": replaced(3, CT * BRAIN),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_wrong_image_is_refused_until_it_is_accepted(tmp_path, message):
    with pytest.raises(CaseRefusedError, match=f"{message}.*accept_cases"):
        read(tmp_path, REFUSED[message])
    assert message in read_scan(*find_cases(tmp_path), accept=True).flags[0]


X, Y, Z = np.indices(BRAIN.shape)
RIM = ndimage.binary_dilation(BRAIN) & ~BRAIN
FLAGGED = {
    r"out of register: FLAIR by [34]\.\d mm;": replaced(3, moved(3, (2.4, 3.2, 0))),
    r"out of register: T2 and FLAIR by (5\.[5-9]|6\.[0-5]) mm": np.stack(
        [*IMAGE[:2], moved(2, (0, 6, 0)), moved(3, (0, 6, 0))]
    ),
    "out of register: T1 by": replaced(0, ndimage.rotate(IMAGE[0], 7, reshape=False, order=1)),
    r"outlines of T2 and T1c by 6\.0 mm": replaced(
        2, np.where(BRAIN, IMAGE[2], 450 + 15 * NOISE) * np.roll(BRAIN, 2, axis=1)
    ),
    "T2 seems to be mirrored": replaced(2, IMAGE[2, ::-1] * BRAIN),
    "T2 seems to be from another patient": replaced(2, phantom(1, 3)[0][2] * BRAIN),
    "FLAIR stops inside the brain": replaced(3, IMAGE[3] * (Z < 36)),
    "a slab": IMAGE * (abs(Z - 28) < 8),
    "flat face": IMAGE * (Y + Z < 76),
    "cut through .* of lesion": IMAGE * ((LEVELS < 2) | (np.argwhere(LEVELS)[:, 2].mean() > Z)),
    "a hole or a dent": IMAGE * ~ndimage.binary_dilation(LEVELS > 0),
    "rim of dura": IMAGE + RIM * np.reshape([320, 700, 300, 400], (4, 1, 1, 1)) * (1 + NOISE / 10),
}


@pytest.mark.parametrize("message", FLAGGED)
def test_weak_evidence_is_a_flag(tmp_path, message):
    assert re.search(message, " ".join(read(tmp_path, FLAGGED[message]).flags))


@pytest.mark.parametrize("mm", [(0, 0, 0), (1.5, 0, 0), (0, -4, 2), (9, 5, -7)])
def test_the_distance_between_contrasts_is_measured(mm):
    (match,) = match_pairs(Preview.of(np.stack([IMAGE[0], moved(2, mm)]).astype(np.float32), (3, 3, 3))).values()
    assert match.mm == pytest.approx(np.linalg.norm(mm), abs=0.6)


@pytest.mark.parametrize("voxel", [(1.5, 1.5, 1.5), (3, 3, 0.6)])
def test_a_lost_voxel_size_is_refused(tmp_path, voxel):
    with pytest.raises(CaseRefusedError, match=r"\d+ ml, so the voxel size"):
        read(tmp_path, IMAGE, np.diag([*voxel, 1]))


@pytest.mark.parametrize("value", [1e6, -1e6, 3e38])
@pytest.mark.parametrize("place", [(20, 30, 25), (1, 2, 1)])
def test_a_stray_voxel_is_replaced(tmp_path, value, place):
    clean, image = read(tmp_path, IMAGE), IMAGE.astype(float)
    image[1, *place] = value
    scan = read(tmp_path, image)
    assert (scan.box, scan.flags) == (clean.box, ())
    assert "T1c had absurd values in 1 of" in scan.notes[0]
    assert (scan.image != clean.image).sum() <= 1
    torch.testing.assert_close(scan.image, clean.image, atol=60, rtol=0)


def test_the_checks_leave_random_numbers_alone(tmp_path):
    trained_judges.cache_clear()
    state = torch.get_rng_state()
    read(tmp_path, IMAGE)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_qform_that_disagrees_is_noted_and_labels_may_follow_it(tmp_path):
    _, levels, affine = phantom()
    other = nib.affines.from_matvec(np.diag([-1, 1, 1]), [7, 0, 0]) @ affine
    write_case(tmp_path, "case-{}.nii", edit=lambda image: image.header.set_qform(other, code=1))
    save(tmp_path / "case-seg.nii", encode(levels, "brats2023"), other)
    (case,) = find_cases(tmp_path)
    scan = read_scan(case)
    assert scan.notes == ("the qform and sform of T1, T1c, T2, FLAIR disagree; the sform was used",)
    np.testing.assert_array_equal(read_label(case, scan.geometry), levels)


@pytest.mark.parametrize(
    ("values", "change", "message"),
    [
        (encode(LEVELS, "brats2023"), nib.affines.from_matvec(np.eye(3), [6, 0, 0]), "another origin"),
        (encode(LEVELS, "brats2023"), np.diag([-1, 1, 1, 1]), "another origin, direction"),
        (LEVELS.clip(0, 1), np.eye(4), "only 0 and 1.*label_scheme"),
        ((BRAIN * (1 + X % 3)).astype(np.uint8), np.eye(4), "a map of tissues"),
    ],
)
def test_a_doubtful_label_is_refused(tmp_path, values, change, message):
    save(tmp_path / "case-seg.nii", values, change @ AFFINE)
    geometry = read(tmp_path, IMAGE).geometry
    with pytest.raises(CaseRefusedError, match=message):
        read_label(*find_cases(tmp_path), geometry)
