"""The parts of the source recipe."""

import numpy as np
import pytest
import torch

from custom_components.errors import InputError
from custom_components.imaging.augmentation import add_artefacts, bend, displace
from custom_components.training import AugmentedBatch, RegionLoss
from custom_components.training.losses import supervised_loss
from custom_components.transforms import Grid


def ball():
    """A brain of ones with a brighter tumour, at 4 mm."""
    radius = (torch.stack(torch.meshgrid(*[torch.arange(32.0) - 15.5] * 3, indexing="ij")) ** 2).sum(dim=0).sqrt()
    return ((radius < 14).float() + (radius < 6)).expand(4, -1, -1, -1), 3 * (radius < 6)[None].byte()


def test_deep_supervision_weighs_four_two_one():
    loss, levels = RegionLoss(), torch.randint(4, (2, 1, 8, 8, 8), dtype=torch.uint8)
    outputs = [torch.randn(2, 3, side, side, side) for side in (8, 4, 2)]
    terms = [loss(logits, levels[..., ::n, ::n, ::n]) for logits, n in zip(outputs, (1, 2, 4), strict=True)]
    expected = (4 * terms[0] + 2 * terms[1] + terms[2]) / 7
    torch.testing.assert_close(supervised_loss(loss, outputs, levels), expected)
    torch.testing.assert_close(supervised_loss(loss, [*outputs, torch.tensor(5.0)], levels), expected + 0.5)


@pytest.mark.parametrize("seed", range(5))
def test_a_displaced_label_stays_on_its_tumour(seed):
    image, levels = displace(*ball(), (4, 4, 4), np.random.default_rng(seed))
    assert ((image[0] > 1.5) != (levels[0] == 3)).sum() <= 2
    assert 0.3**3 < levels.count_nonzero() / ball()[1].count_nonzero() < 1.25**3
    assert (levels[0].nonzero().float().mean(dim=0) - 15.5).abs().max() < 25 / 4 + 0.5


@pytest.mark.parametrize("seed", range(5))
def test_bending_keeps_order_and_background(seed):
    rng, values = np.random.default_rng(seed), torch.linspace(-4, 4, 81, dtype=torch.float64)
    bent = bend(values, rng)
    slopes = bent.diff() / values.diff()
    assert 0.5 <= slopes.min() < slopes.max() <= 2
    assert bent[40] == pytest.approx(0, abs=1e-12)
    assert not add_artefacts(ball()[0], (4, 4, 4), rng)[ball()[0] == 0].any()


def test_two_sequences_can_be_dropped_from_a_patch():
    example = dict(zip(("image", "label"), ball(), strict=True), spacing=(4, 4, 4))
    augment = AugmentedBatch(Grid([32] * 3, multiple=[8, 8, 4]), sequence_dropout=1, second_dropout=1, patch=20)
    images, levels = augment([example] * 3, torch.device("cpu"), np.random.default_rng(0))
    assert (images.shape, levels.shape) == ((3, 4, 24, 24, 20), (3, 1, 24, 24, 20))
    assert images.flatten(2).any(dim=2).sum(dim=1).tolist() == [2, 2, 2]


def test_zoom_is_a_factor_and_not_a_share():
    with pytest.raises(InputError, match=r"zoom.*at least 1"):
        AugmentedBatch(Grid([32] * 3), zoom=0.25)
