import numpy as np
import pytest
import torch

from custom_components.cases import make_phantom
from custom_components.errors import InputError
from custom_components.imaging import shifts
from custom_components.imaging.augmentation import transplant, warp
from custom_components.imaging.resampling import z_score
from custom_components.imaging.shifts import SITES, SiteShift

SPACING = (4, 4, 4)
IMAGE, LEVELS = make_phantom(0, spacing=4)


def rng():
    return np.random.default_rng(0)


def centre(mask):
    return mask.nonzero().float().mean(dim=0)


@pytest.mark.parametrize("name", shifts.SHIFTS)
def test_magnitude_zero_changes_nothing(name):
    torch.testing.assert_close(shifts.SHIFTS[name](IMAGE[1], 0, SPACING, rng()), IMAGE[1], atol=0.02, rtol=1e-4)


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("image", [IMAGE, z_score(IMAGE)], ids=["raw", "z-scored"])
def test_a_site_is_seeded_and_keeps_the_outline(site, image):
    shifted = SiteShift(site)(image, SPACING, seed=3)
    assert torch.equal(shifted, SiteShift(site)(image, SPACING, seed=3))
    assert shifted.isfinite().all()
    assert torch.equal(shifted != 0, image != 0)
    assert (z_score(shifted) - z_score(image)).abs().max() > 0.3


def test_a_shift_reaches_only_the_sequences_that_it_names():
    shifted = SiteShift({"noise": {"T2": 0.5}})(IMAGE, (2, 2, 2), seed=0)
    assert [not torch.equal(*pair) for pair in zip(shifted, IMAGE, strict=True)] == [False, False, True, False]
    brain = IMAGE[2] != 0
    assert (shifted - IMAGE)[2][brain].std() / IMAGE[2][brain].std() == pytest.approx(0.5, abs=0.02)


def test_thick_slices_blur_one_axis_only():
    stripes = 2 + torch.arange(12.0).remainder(2).expand(12, 12, 12)
    assert shifts.thick_slices(stripes, 8, (2, 2, 2), rng())[..., 4:8].std() < 0.03
    torch.testing.assert_close(shifts.thick_slices(stripes, 8, (2, 2, 2), rng(), axis=0), stripes)


def test_weak_enhancement_dims_the_rim_and_spares_dark_tissue():
    weak = shifts.weak_enhancement(IMAGE[1], 0.7, SPACING, rng())
    assert weak[LEVELS == 3].mean() < 0.9 * IMAGE[1][LEVELS == 3].mean()
    assert torch.equal(weak[IMAGE[1] < 350], IMAGE[1][IMAGE[1] < 350])


def test_misregistration_moves_by_millimetres_on_any_grid():
    volume = torch.ones(41, 41, 21)
    volume[18:23, 18:23, 9:12] = 2
    spot = shifts.misregistration(volume, 4, (1, 1, 2), rng()) - 1
    moved = torch.tensor([(spot * axis).sum() / spot.sum() for axis in map(torch.tensor, np.indices(spot.shape))])
    assert ((moved - torch.tensor([20, 20, 10])) * torch.tensor([1, 1, 2])).norm() == pytest.approx(4, abs=0.1)


def test_an_unknown_shift_lists_the_choices():
    with pytest.raises(InputError, match="choose from misregistration"):
        SiteShift({"nois": 1})


@pytest.mark.parametrize("magnitude", ["high", [0.1, 0.2], float("nan"), {"T1": "high"}])
def test_a_magnitude_must_be_a_number(magnitude):
    with pytest.raises(InputError, match="the shift noise is"):
        SiteShift({"noise": magnitude})


def test_warping_moves_image_and_label_together():
    marked = torch.where(LEVELS > 0, 2.0, 1.0).expand(4, -1, -1, -1)
    image, levels = warp(marked, LEVELS[None], SPACING, rng(), degrees=30, zoom=1.25)
    assert (centre(levels[0]) - centre(LEVELS)).norm() > 0.5
    assert ((image[0] > 1.5) != (levels[0] > 0)).sum() <= 2


def test_a_transplant_brings_the_tumour_with_its_label():
    healthy = make_phantom(0, spacing=4, tumour=False)
    image, levels = transplant(healthy.image, healthy.levels[None], IMAGE, LEVELS[None])
    assert not healthy.levels.any()
    assert (levels[0] != LEVELS).sum() < 0.02 * (LEVELS > 0).sum()
    torch.testing.assert_close(image[:, LEVELS == 2], IMAGE[:, LEVELS == 2])
