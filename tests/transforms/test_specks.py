import numpy as np
import pytest
import torch

from custom_components.cases import find_cases, read_scan
from custom_components.imaging.specks import without_specks
from custom_components.label_app import ToReplyd
from custom_components.regions import level_probabilities, to_levels
from custom_components.transforms import Grid, ToMaskd
from tests.support import write_case

TUMOUR, FAR, INSIDE = np.s_[:14, :14, :14], np.s_[20:23, :3, :3], np.s_[10:12, 10:12, 10:12]
ET, TC, WT = range(3)


def tumour(probability=0.99):
    regions = torch.zeros(3, 40, 16, 16)
    regions[WT][TUMOUR] = probability
    regions[:, :4, :4, :4] = probability
    return regions


def cleaned(regions, voxel_ml=0.001):
    return without_specks(to_levels(regions[None])[0, 0], regions, voxel_ml)


@pytest.mark.parametrize("as_levels", [False, True])
@pytest.mark.parametrize(("probability", "level"), [(0.6, 0), (0.89, 0), (0.91, 3)])
def test_a_speck_goes_unless_the_model_is_confident(probability, level, as_levels):
    regions = tumour()
    regions[(slice(None), *FAR)] = probability
    expected = to_levels(tumour()[None])[0, 0]
    expected[FAR] = level
    assert torch.equal(cleaned(level_probabilities(regions[None])[0] if as_levels else regions), expected)


def test_size_counts_in_millilitres():
    regions = tumour()
    regions[WT][FAR] = 0.6
    assert [int(cleaned(regions, voxel_ml)[FAR].sum()) for voxel_ml in (0.07, 0.08)] == [0, 27]


@pytest.mark.parametrize(("region", "centre"), [(WT, 0.9999), (ET, 0.95)])
def test_a_sure_centre_keeps_its_soft_edge(region, centre):
    regions = tumour()
    regions[WT][FAR] = 0.6
    regions[region, 21, 1, 1] = centre
    assert cleaned(regions)[FAR].all()


@pytest.mark.parametrize(("core", "level"), [(0.6, 1), (0.99, 2)])
def test_a_speck_inside_the_tumour_leaves_no_hole(core, level):
    regions = tumour()
    regions[ET][INSIDE], regions[TC][INSIDE] = 0.6, core
    assert cleaned(regions)[INSIDE].unique().tolist() == [level]


def test_a_doubted_tumour_stays():
    regions = tumour(0.55)
    assert torch.equal(cleaned(regions, 1e-6), to_levels(regions[None])[0, 0])
    assert not cleaned(torch.zeros(3, 4, 4, 4)).any()


@pytest.mark.parametrize(("setting", "voxels"), [(None, 27), (True, 27), (False, 28)])
def test_the_runner_and_monai_label_follow_the_setting(tmp_path, setting, voxels):
    write_case(tmp_path)
    scan = read_scan(find_cases(tmp_path)[0])
    placement = Grid([16] * 3, [4] * 3).place(scan)
    logits = torch.full((3, *placement.shape), -9.0)
    x, y, z = (side // 2 for side in placement.shape)
    logits[WT, x : x + 3, y : y + 3, z : z + 3], logits[WT, x - 4, y, z] = 9, 1
    data = {"scan": scan, "placement": placement, "pred": logits, "voxel_ml": 0.064}
    for transform in (ToMaskd, ToReplyd):
        assert transform(remove_specks=setting)(data)["pred"].count_nonzero() == voxels
