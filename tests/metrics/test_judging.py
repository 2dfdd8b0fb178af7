import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from custom_components.metrics import estimate_reliability, find_collapse, judge, uncertainty_map
from custom_components.regions import region_probabilities, to_levels, to_regions
from custom_components.tta import Prediction

RADII = torch.stack(torch.meshgrid(*[torch.arange(-23.5, 24)] * 3, indexing="ij")).norm(dim=0)
VOXEL_ML = 0.008


def spheres(radii=(10, 12, 18), blur=0.1):
    """The probabilities of three nested regions."""
    return torch.stack([(radius - RADII) / blur for radius in radii])[None].sigmoid()


def test_a_large_sharp_tumour_is_reliable_and_a_blurred_region_is_not():
    sharp, blurred = spheres(), spheres()
    blurred[:, 0] = spheres((5, 12, 18), blur=1)[:, 0]
    good, poor = (estimate_reliability(one, VOXEL_ML) for one in (sharp, blurred))
    assert good.overall > 0.85
    assert poor.regions["ET"] < 0.3
    assert poor.regions["WT"] == good.regions["WT"]
    assert poor.overall == pytest.approx(sum(poor.regions.values()) / 3)
    assert (good.needs_review, poor.needs_review) == (False, True)


@pytest.mark.parametrize(("radii", "most"), [((-9, -9, 3), 0.45), ((-9, 12, 18), 0.75), ((-9, -9, -9), 0)])
def test_an_empty_region_is_not_certain(radii, most):
    estimate = estimate_reliability(spheres(radii), VOXEL_ML)
    assert estimate.overall <= most
    assert estimate.needs_review


def test_a_softer_model_that_says_so_gets_the_same_estimate():
    logits = spheres(blur=0.5).logit(1e-6)
    sure = torch.tensor(0.97).logit().mul(0.6).sigmoid().item()
    usual, soft = Prediction(logits).reliability(VOXEL_ML), Prediction(0.6 * logits)
    assert soft.reliability(VOXEL_ML, sure).overall == pytest.approx(usual.overall, abs=1e-3)
    assert soft.reliability(VOXEL_ML).overall < usual.overall - 0.05


def test_a_second_opinion_that_differs_lowers_a_predictions_estimate():
    logits = spheres().logit(1e-6)
    agreeing, differing = (
        Prediction(logits, second_opinion=to_levels(spheres(radii))).reliability(VOXEL_ML).regions
        for radii in ((10, 12, 18), (6, 12, 18))
    )
    assert differing["ET"] < 0.5 < agreeing["ET"]
    assert differing["TC"] == agreeing["TC"]


@given(st.integers(0, 1000))
def test_levels_and_regions_give_one_estimate_and_one_map(seed):
    levels = (4 * torch.randn(1, 4, 6, 6, 6, generator=torch.manual_seed(seed))).softmax(dim=1)
    regions = region_probabilities(levels)
    assert estimate_reliability(levels, 1) == estimate_reliability(regions, 1)
    assert all(0 <= value <= 1 for value in estimate_reliability(levels, 1).regions.values())
    torch.testing.assert_close(uncertainty_map(levels), uncertainty_map(regions))


def test_uncertainty_by_hand():
    probabilities = torch.tensor([[0, 0, 0], [0, 0.5, 1], [0.1, 0.99, 1]]).T[None]
    assert uncertainty_map(probabilities).flatten().tolist() == pytest.approx([0, 1, 0.36])


@pytest.mark.parametrize(
    ("source", "delivered", "fault"),
    [
        ((8, 10, 14), (7, 9, 15), ""),
        ((-9, -9, 14), (10, 12, 14), ""),
        ((2, 10, 14), (-9, 10, 14), ""),
        ((8, 10, 14), (-9, 10, 14), "enhancing tumour"),
        ((8, 10, 14), (-9, -9, -9), "whole tumour"),
        ((8, 10, 14), (8, 10, 30), "grew"),
        ((-9, -9, -9), (-9, -9, -9), ""),
    ],
)
def test_a_collapse_is_told_from_a_change(source, delivered, fault):
    levels = [to_regions(to_levels(spheres(radii))).sum(dim=1) for radii in (delivered, source)]
    found = find_collapse(*levels, VOXEL_ML)
    assert fault in found
    assert bool(found) == bool(fault)


def test_the_interval_is_the_paired_t_interval():
    before, after = [0.5, 0.9, 0.7, 0.6], [0.6, 0.88, 0.8, 0.75]
    verdict = judge(before, after, 12)
    assert (verdict.low, verdict.high) == pytest.approx(tuple(stats.ttest_rel(after, before).confidence_interval()))
    assert "from 67.5 to 75.8 (+8.3, 95% interval -3.3 to +19.8)" in verdict.sentence


@pytest.mark.parametrize(
    ("gains", "annotated", "use_after"),
    [
        ([], 1, False),
        ([0.2], 2, False),
        ([0.2, 0.2], 4, False),
        ([0.1, 0.11, 0.12], 6, True),
        ([0.2, -0.1, 0.1], 8, False),
        ([0.2, -0.1, -0.11, 0], 12, True),
        ([-0.02, -0.021, -0.022, -0.02], 23, False),
        ([0.1, -0.4, 0, 0], 23, False),
    ],
)
def test_the_better_model_is_used_or_else_the_safer(gains, annotated, use_after):
    assert judge([0.6] * len(gains), [0.6 + gain for gain in gains], annotated).use_after == use_after
