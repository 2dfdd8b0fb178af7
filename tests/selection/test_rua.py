import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad

from custom_components.selection import RUA
from custom_components.selection.entropy import entropy_map
from custom_components.selection.rua import upper_cluster_size
from tests.reference.rugs import boxed_rua, made_up_case, plain_entropy, plain_two_means, whole_slice_rua


@pytest.fixture(scope="module")
def slices():
    probabilities, _, brain = made_up_case(0, (8, 112, 112), (8, 70, 86), (1, 1, 1))
    return list(zip(probabilities, brain, strict=True))


def coin_toss(mask):
    """Two classes at even odds inside the mask, and certainty elsewhere."""
    return torch.stack([1 - mask / 2, mask / 2])


def test_entropy_of_worked_pixels():
    probabilities = torch.tensor([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.25] * 4, [0.25] * 4]).T[:, None]
    found = entropy_map(probabilities, torch.tensor([[1, 1, 1, 0]]))
    torch.testing.assert_close(found, torch.tensor([[0, math.log(2), math.log(4), 0]]))


def test_two_means_of_worked_values():
    assert upper_cluster_size(np.array([9.0, 8, 7, 1, 0])) == 3
    assert upper_cluster_size(np.array([100.0, 8, 7, 1, 0])) == 1
    assert upper_cluster_size(np.array([2.0, 2, 2])) == 0


def test_two_means_is_the_best_split():
    generator = np.random.default_rng(0)
    for size in range(2, 60):
        values = np.sort(generator.random(size) ** 3)[::-1]
        assert upper_cluster_size(values) == plain_two_means(values)


@pytest.mark.parametrize(
    ("cells", "options", "share", "count"),
    [(2, {}, 4 / 40, 40), (2, {"min_regions": 25}, 4 / 25, 25), (2, {"min_fraction": 0}, 1, 4), (7, {}, 1, 49)],
)
def test_worked_score_of_a_uniformly_unsure_square(cells, options, share, count):
    brain = torch.ones(11 * cells, 11 * cells)
    found = RUA(**options).explain(coin_toss(brain), brain)
    assert (found.regions, found.regions_counted) == (cells**2, count)
    assert found.score == pytest.approx(share * math.log(2))


@pytest.mark.parametrize("min_regions", [None, 25])
def test_matches_the_plain_computation(slices, min_regions):
    for probabilities, brain in slices[::2]:
        found = RUA(spacing=2, min_regions=min_regions).explain(probabilities, brain)
        np.testing.assert_allclose(found.entropy, plain_entropy(probabilities) * brain.numpy(), atol=1e-6)
        assert found.score == pytest.approx(boxed_rua(found.entropy.numpy(), brain.numpy(), 6, min_regions), rel=1e-5)


def test_stays_close_to_the_papers_whole_slice_score():
    probabilities, _, brain = made_up_case(1, (5, 224, 224), (5, 140, 172), (1, 1, 1))
    found = [RUA().explain(*inputs).score for inputs in zip(probabilities, brain, strict=True)]
    assert found == pytest.approx([whole_slice_rua(one) for one in probabilities], rel=0.15, abs=1e-3)


def test_the_box_and_what_lies_outside_the_brain_do_not_matter(slices):
    for probabilities, brain in slices:
        moved = pad(probabilities, (-9, 30, 5, -13), value=0.25), pad(brain, (-9, 30, 5, -13))
        assert RUA(spacing=2).explain(*moved).score == RUA(spacing=2).explain(probabilities, brain).score


def test_the_maps_show_the_most_uncertain_regions(slices):
    probabilities, brain = slices[4]
    found = RUA(spacing=2).explain(probabilities, brain)
    assert found.entropy.shape == found.labels.shape == found.counted.shape == brain.shape
    assert found.labels[brain].min() >= 0
    assert found.labels[0, 0] == -1
    assert len(found.labels[found.counted].unique()) == found.regions_counted
    assert found.counted.flatten()[found.entropy.argmax()]
    assert not found.counted[found.labels < 0].any()


def test_a_certain_or_brainless_slice_scores_zero():
    nothing, everything = torch.zeros(20, 20), torch.ones(20, 20)
    for found in RUA().explain(coin_toss(nothing), everything), RUA().explain(coin_toss(everything), nothing):
        assert found.score == 0
        assert not found.counted.any()


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(1, 50), st.integers(1, 50)),
    power=st.sampled_from([0, 1, 8, 60]),
    fill=st.sampled_from([0.02, 0.5, 1]),
    spacing=st.sampled_from([1, 2, 4, 20]),
    min_regions=st.sampled_from([None, 1, 25]),
)
def test_no_score_exceeds_the_highest_entropy(shape, power, fill, spacing, min_regions):
    generator = np.random.default_rng(shape)
    brain = generator.random(shape) < fill
    entropy = generator.random(shape, dtype=np.float32) ** power * brain
    rua = RUA(spacing, min_regions=min_regions)
    assert rua.aggregate(entropy, brain).score <= entropy.max() * (1 + 1e-6)
