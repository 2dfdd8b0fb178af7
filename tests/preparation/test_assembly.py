"""Registration and assembly of stripped phantoms. Heads need the slow extraction, so they are in ``tests/dicom``."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from custom_components.cases import Case, Source, read_scan
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError
from custom_components.preparation.assembly import assemble
from custom_components.preparation.extraction import filled
from custom_components.preparation.heads import acquire
from custom_components.preparation.registration import Pyramid, Registration
from custom_components.preparation.volume import Grid, Volume, rigid
from custom_components.regions import SEQUENCES
from tests.series import head
from tests.support import save, voxels

FAR = rigid(30 * np.array([2, -1, 2]) / 3, 40 * np.array([-1, 2, 2]) / 3)


def error_mm(one, other):
    points = Volume(head(0).brain, head(0).affine).points()[::100]
    return np.linalg.norm(nib.affines.apply_affine(np.subtract(one, other), points), axis=1).mean()


def stripped(name, seed=0):
    return Volume(head(seed).volume(name).voxels * head(seed).brain, head(seed).affine)


def raw_case(folder, volumes, label=None):
    images = {name: Source(save(folder / f"{name}.nii", *volume)) for name, volume in volumes.items()}
    path = label and save(folder / "label.nii", encode(label.voxels, "brats2021"), label.affine)
    return Case("case", images, path, "brats2021")


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


def test_resampling_agrees_with_scipy():
    volume = Volume(np.random.default_rng(0).random((20, 22, 24), dtype=np.float32), rigid((5, 0, 9), (-9, -9, -9)))
    grid = Grid((8, 9, 7), rigid((20, -10, 0), (-3, -3, -3)) @ np.diag([0.9, 1.1, -0.8, 1]))
    expected = ndimage.affine_transform(
        volume.voxels, np.linalg.inv(volume.affine) @ grid.affine, 0, grid.shape, order=1
    )
    assert volume.linear(grid).voxels[expected > 0] == pytest.approx(expected[expected > 0], abs=1e-5)


def test_thick_slices_are_means_and_stay_in_place():
    ramp = Volume(np.indices((6, 6, 30))[2].astype(np.float32) ** 2, np.eye(4))
    means = ramp.voxels.reshape(6, 6, 6, 5).mean(axis=3)
    thick = Grid((6, 6, 6), rigid((0, 0, 0), (0, 0, 2)) @ np.diag([1, 1, 5, 1]))
    assert ramp.linear(thick).voxels == pytest.approx(means)
    assert ramp.coarse(5).voxels[0, 0] == pytest.approx(means[0, 0])
    assert ramp.coarse(5).affine[2] == pytest.approx(thick.affine[2])


def test_filled_agrees_with_scipy():
    mask = np.random.default_rng(0).random((12, 12, 12)) < 0.7
    assert np.array_equal(filled(mask), ndimage.binary_fill_holes(mask))


def test_a_far_offset_of_a_head_in_thick_slices_is_recovered():
    registration = Registration(Pyramid(head(0).volume("T1c"), False), Volume(head(0).brain, head(0).affine))
    moving = Pyramid(acquire(head(0).volume("FLAIR"), "sagittal", (0, 0, 0), (2, 2, 5), FAR), False)
    assert error_mm(registration.find(moving), FAR) < 0.5


def test_a_case_comes_out_on_the_grid_of_its_t1c_with_the_label_of_another_sequence(tmp_path):
    volumes = {name: stripped(name) for name in SEQUENCES}
    volumes["T1c"] = Volume(volumes["T1c"].voxels[::-1], head(0).affine @ [[-1, 0, 0, 95], *np.eye(4)[1:]])
    volumes["FLAIR"] = acquire(volumes["FLAIR"], "axial", (10, 0, 0), (2, 2, 3), FAR)
    label = Volume(head(0).levels, head(0).affine).moved(FAR).nearest(volumes["FLAIR"].grid)
    case, facts, picture = assemble(raw_case(tmp_path, volumes, label), tmp_path / "out")

    t1c = nib.load(case.images["T1c"].path)
    assert np.array_equal(t1c.affine, volumes["T1c"].affine) and np.array_equal(t1c.dataobj, volumes["T1c"].voxels)
    assert np.array_equal(voxels(case.images["T2"].path), volumes["T2"].voxels[::-1])
    assert error_mm(case.transforms["FLAIR"], FAR) < 0.5
    assert facts["sequences"]["FLAIR"]["degrees"] == pytest.approx(30, abs=0.5) and not facts["stripped"]
    assert dice(voxels(case.label)[::-1] > 0, head(0).levels > 0) > 0.95
    assert not read_scan(case).flags and picture[8:12] == b"WEBP"

    flair, itk = (sitk.ReadImage(path) for path in (tmp_path / "FLAIR.nii", case.images["T1c"].path))
    by_itk = sitk.Resample(flair, itk, sitk.ReadTransform(tmp_path / "out" / "transforms" / "FLAIR.tfm"))
    assert np.corrcoef(sitk.GetArrayFromImage(by_itk).T.ravel(), voxels(case.images["FLAIR"].path).ravel())[0, 1] > 0.98


@pytest.mark.parametrize("label_moves", [False, True])
def test_on_one_grid_the_label_stays_with_the_sequence_that_it_fits(tmp_path, label_moves):
    motion, truth = rigid((0, 0, 6), (6, -5, 4)), Volume(head(0).levels, head(0).affine)
    moved = truth.moved(motion).nearest(truth.grid)
    volumes = {"T1c": stripped("T1c").moved(motion).linear(truth.grid), "FLAIR": stripped("FLAIR")}
    case = assemble(raw_case(tmp_path, volumes, moved if label_moves else truth), tmp_path / "out").case
    assert dice(voxels(case.label) > 0, moved.voxels > 0) > 0.95


def test_anatomy_wins_over_a_mask_that_was_applied_before_registering(tmp_path):
    motion, t1c = rigid((4, 0, 0), (5, 6, -4)), stripped("T1c")
    t2 = head(0).volume("T2").moved(motion).linear(t1c.grid)
    volumes = {"T1c": t1c, "T2": t2._replace(voxels=t2.voxels * head(0).brain)}
    assert error_mm(assemble(raw_case(tmp_path, volumes), tmp_path / "out").case.transforms["T2"], motion) < 1


def test_without_a_t1c_the_finest_sequence_gives_the_grid(tmp_path):
    volumes = {"T1": acquire(stripped("T1"), "axial", (0, 0, 0), (2, 2, 4), FAR), "T2": stripped("T2")}
    case, facts, _ = assemble(raw_case(tmp_path, volumes), tmp_path / "out")
    assert facts["reference"] == "T2" and np.array_equal(nib.load(case.images["T1"].path).affine, head(0).affine)
    assert error_mm(case.transforms["T1"], FAR) < 0.5


def slab():
    volume = stripped("T2")
    return volume.cropped(np.abs(np.indices(volume.voxels.shape)[2] - 64) < 7)


def noise():
    return stripped("T2")._replace(voxels=np.random.default_rng(0).uniform(1, 9, head(0).brain.shape) * head(0).brain)


@pytest.mark.parametrize(("t2", "cause"), [(slab, r"T2 shows only \d\d%"), (noise, "T2 is unlike that in T1c")])
def test_a_failed_registration_is_refused_and_writes_nothing(tmp_path, t2, cause):
    with pytest.raises(CaseRefusedError, match=cause):
        assemble(raw_case(tmp_path, {"T1c": stripped("T1c"), "T2": t2()}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
