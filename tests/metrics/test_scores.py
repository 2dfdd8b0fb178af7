import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_dice, compute_hausdorff_distance
from scipy.ndimage import gaussian_filter

from custom_components.metrics import dice, score_regions
from custom_components.regions import to_regions
from custom_components.reports import summarise


def blobs(seed):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal((18, 22, 14)), 2)
    return np.digitize(field, np.quantile(field, [0.7, 0.85, 0.95])).astype(np.uint8)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(st.integers(0, 1000), st.tuples(*[st.floats(0.5, 5)] * 3))
def test_equals_monai_where_no_region_is_empty(seed, spacing):
    predicted, truth = blobs(seed), blobs(seed + 1)
    scores = score_regions(predicted, truth, spacing).values()
    regions = [to_regions(torch.from_numpy(levels)[None, None]) for levels in (predicted, truth)]
    distances = compute_hausdorff_distance(*regions, include_background=True, percentile=95, spacing=list(spacing))
    assert [score.hd95 for score in scores] == pytest.approx(distances[0].tolist(), rel=1e-5)
    assert [score.dice for score in scores] == pytest.approx(compute_dice(*regions)[0].tolist(), rel=1e-5)
    assert [score.dice for score in scores] == pytest.approx(dice(*regions)[0].tolist(), rel=1e-5)


def test_by_hand():
    predicted, truth = np.zeros((2, 8, 1, 1), dtype=np.uint8)
    predicted[:2], truth[1:5] = 1, 1
    # Distances from the truth are 0, 2, 4 and 6 mm; their 95th percentile is 5.7.
    assert score_regions(predicted, truth, (2, 1, 1))["WT"][:4] == pytest.approx((1 / 3, 5.7, 0.25, 0.5))


def test_empty_regions_count():
    predicted, truth = np.zeros((2, 240, 240, 155), dtype=np.uint8)
    predicted[5, 5, 5], truth[5, 5, 5] = 2, 1
    scores = score_regions(predicted, truth, (1, 1, 1))
    assert scores["ET"] == (1, 0, 1, 1, 1, 0, 0, 0)
    assert scores["TC"] == pytest.approx((0, 373.13, 0, 0, 0, 374, 1, 0), abs=0.01)
    assert score_regions(truth, predicted, (1, 1, 1))["TC"][:4] == scores["TC"][:4]


def test_the_papers_mean_leaves_out_regions_that_the_label_lacks():
    dices = {"ET": 0.0, "TC": 0.6, "WT": 0.9}
    scores = {region: {"dice": value, "hd95": 0, "sensitivity": 0, "precision": 0} for region, value in dices.items()}
    summary = summarise([{"scores": {"after": scores}, "volumes": {"truth": {"ET": 0, "TC": 1, "WT": 2}}}, {}])["after"]
    assert (summary["regions"]["Mean"]["dice"], summary["present"]) == pytest.approx((0.5, 0.75))
