import pytest
import torch

from custom_components.metrics import uncertainty_map
from custom_components.regions import to_levels
from custom_components.tta.new_parts import doubt_new_parts

TUMOUR, FAR, INSIDE = (slice(0, 14),) * 3, (slice(20, 23),) * 3, (slice(10, 13),) * 3
ET, TC, WT = range(3)


def tumour():
    logits = torch.full((1, 3, 24, 24, 24), -9.0)
    logits[0, WT][TUMOUR] = 9
    logits[..., :5, :5, :5] = 9
    return logits


def levels(logits):
    return to_levels(logits.sigmoid())[0, 0]


@pytest.mark.parametrize("region", [ET, TC, WT])
def test_a_part_that_only_adaptation_marks_moves_to_the_uncertainty_map(region):
    adapted = tumour()
    adapted[0, region][FAR] = 3
    logits, volume = doubt_new_parts(adapted, tumour(), 0.1)
    assert torch.equal(levels(logits), levels(tumour()))
    assert volume == pytest.approx(2.7)
    assert uncertainty_map(logits.sigmoid())[0, 0][FAR].min() > 0.99
    assert levels(adapted)[FAR].all()


def test_new_core_within_the_oedema_becomes_oedema():
    adapted = tumour()
    adapted[0, ET][INSIDE] = 3
    source = tumour()
    source[0, ET, 11, 11, 11] = 0.1  # A speck is no support.
    assert levels(doubt_new_parts(adapted, source, 0.1)[0])[INSIDE].unique().tolist() == [1]


@pytest.mark.parametrize("reason", ["sure", "large", "one voxel in the source", "no such region in the source"])
def test_a_part_stays_if(reason):
    adapted, source = tumour(), tumour()
    adapted[0, ET][INSIDE] = 4 if reason == "sure" else 3
    if reason == "one voxel in the source":
        source[0, ET, 11, 11, 11] = 3
    if reason == "no such region in the source":
        source[0, :WT] = -9
    logits, volume = doubt_new_parts(adapted, source, 0.2 if reason == "large" else 0.1)
    assert torch.equal(logits, adapted)
    assert volume == 0


def test_the_largest_part_stays():
    adapted = torch.full_like(tumour(), -9)
    adapted[0, ET][FAR] = 1
    assert torch.equal(doubt_new_parts(adapted, tumour(), 0.1)[0], adapted)
