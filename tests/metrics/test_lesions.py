import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from custom_components.imaging.components import components
from custom_components.metrics.lesions import count_lesions, score_lesions
from tests.reference.lesions import lesion_scores

MM = (1.0, 1.0, 1.0)


def cubes(*placed):
    """Each is (first x, side), in a row along x."""
    mask = np.zeros((70, 12, 12), dtype=bool)
    for start, side in placed:
        mask[start : start + side, :side, :side] = True
    return mask


def scattered(seed, noise=0.0):
    field, other = (
        ndimage.gaussian_filter(np.random.default_rng([seed, n]).standard_normal((40, 30, 22)), 2) for n in range(2)
    )
    field += noise * other
    return field > np.quantile(field, 0.985)


@pytest.mark.parametrize(
    ("predicted", "truth", "expected"),
    [
        ([], [], (1, 0, 0, 0)),
        ([(0, 6)], [(0, 6)], (1, 0, 0, 0)),
        ([(2, 6)], [(0, 6)], (2 / 3, 2, 0, 0)),
        ([(0, 6), (40, 1)], [(0, 6)], (0.5, 187, 1, 0)),  # one false voxel weighs as much as the tumour
        ([(0, 6)], [(0, 6), (40, 4)], (0.5, 187, 0, 1)),
        ([(0, 6), (20, 2)], [(0, 6), (40, 4)], (1 / 3, 748 / 3, 1, 1)),
        ([(0, 6)], [(0, 6), (40, 3)], (1, 0, 0, 0)),  # 27 mm³ is not missed
        ([(0, 6), (40, 5)], [(0, 6), (40, 3)], (1, 0, 0, 0)),  # and what touches it is not false
        ([(6, 4)], [(0, 4)], (0, 6, 0, 0)),  # within three voxels
        ([(7, 4)], [(0, 4)], (0, 374, 1, 1)),
        ([(0, 4)], [(0, 4), (10, 4)], (2 / 3, 10, 0, 0)),  # dilation bridges a gap of six
        ([(0, 4)], [(0, 4), (11, 4)], (0.5, 187, 0, 1)),
    ],
)
def test_by_hand(predicted, truth, expected):
    assert score_lesions(cubes(*predicted), cubes(*truth), MM) == pytest.approx(expected)


def test_lesions_are_counted_as_in_a_label():
    mask = cubes((0, 4), (10, 4), (30, 4), (50, 3))
    assert [count_lesions(mask, spacing) for spacing in (MM, (1, 1, 2))] == [2, 3]
    assert count_lesions(cubes(), MM) == 0
    assert [count_lesions(cubes((0, 1)), (5, 5, depth)) for depth in (2, 2.01)] == [0, 1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(st.integers(0, 1000), st.sampled_from([MM, (0.5, 0.9, 3.0), (2.0, 1.0, 1.3)]))
def test_equals_the_organisers_definition(seed, spacing):
    predicted, truth = scattered(seed, noise=0.7), scattered(seed)
    assert score_lesions(predicted, truth, spacing) == pytest.approx(lesion_scores(predicted, truth, spacing))


@given(st.integers(0, 1000), st.floats(0, 0.2))
def test_components_are_scipys(seed, density):
    mask = np.random.default_rng(seed).random((9, 12, 7)) < density
    labels, count = ndimage.label(mask, np.ones((3, 3, 3)))
    found = [part.within(np.s_[0:9, 0:12, 0:7]).tobytes() for part in components(mask)]
    assert sorted(found) == sorted((labels == number).tobytes() for number in range(1, count + 1))
