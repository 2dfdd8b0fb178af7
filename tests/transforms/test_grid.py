import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import avg_pool3d, interpolate

from custom_components.cases import Geometry, Scan
from custom_components.errors import InputError
from custom_components.imaging.boxes import bounding_box
from custom_components.imaging.resampling import axis_weights, resample, within_brain, z_score
from custom_components.regions import to_levels, to_regions
from custom_components.transforms import Grid, Placement, ToMaskd
from tests.support import phantom


def scan_of(spacing):
    image, levels, affine = phantom(0, spacing)
    box = bounding_box(image[0] != 0)
    geometry = Geometry.of(nib.Nifti1Image(levels, affine))
    return Scan(torch.from_numpy(image[(slice(None), *box)]).float(), geometry, box), levels


def test_shrinking_is_the_block_mean_and_enlarging_is_linear():
    volume = torch.rand(1, 1, 4, 6, 8)
    shrunk = resample(volume, [axis_weights(n, n // 2, 2) for n in volume.shape[2:]])
    torch.testing.assert_close(shrunk, avg_pool3d(volume, 2))
    enlarged = resample(volume, [axis_weights(n, 2 * n, 0.5) for n in volume.shape[2:]])
    inner = (..., *[slice(1, -1)] * 3)
    torch.testing.assert_close(enlarged[inner], interpolate(volume, scale_factor=2, mode="trilinear")[inner])


def test_the_edge_of_the_brain_is_not_blended_with_the_background():
    row = torch.tensor([0.0, 0, 0, 8, 8, 6]).view(6, 1, 1)
    halved = within_brain(row, lambda volume: resample(volume, [axis_weights(6, 3, 2), torch.eye(1), torch.eye(1)]))
    assert halved.flatten().tolist() == [0, 8, 7]


def test_z_score_ignores_the_background_and_a_missing_sequence():
    image = torch.tensor([[0.0, 1, 3], [0, 0, 0]]).view(2, 3, 1, 1)
    assert z_score(image).flatten().tolist() == [0, -1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "grid",
    [Grid([80, 96, 80], [2, 2, 2]), Grid([16] * 3, [3, 2.5, 3]), Grid([48, 64, 48]), Grid([8, 8, 1], [2, 2, None])],
)
@pytest.mark.parametrize("spacing", [2, 2.5])
def test_a_perfect_network_gives_the_label_back(grid, spacing):
    scan, levels = scan_of(spacing)
    image, placement = grid(scan)
    on_grid = placement.levels(torch.from_numpy(levels[scan.box]))
    assert image.shape == (4, *on_grid.shape[1:])
    logits = to_regions(on_grid[None])[0] * 20.0 - 10
    mask = ToMaskd("decathlon")({"pred": logits, "scan": scan, "placement": placement})["pred"][0].numpy()
    assert set(np.unique(mask)) == {0, 1, 2, 3}
    assert (mask != levels).sum() <= (0 if placement.steps == (1, 1, 1) else 0.2 * (levels > 0).sum())
    assert np.abs(np.argwhere(mask).mean(0) - np.argwhere(levels).mean(0)).max() < 0.15


def test_a_large_brain_grows_the_grid_and_a_slice_axis_is_kept():
    scan, _ = scan_of(4)
    shape = Grid([96, 16, 1], [2, 2, None]).place(scan).shape
    assert shape[0] == 96
    assert shape[1] % 16 == 0
    assert 0 <= shape[1] - 2 * scan.image.shape[2] < 16
    assert shape[2] == scan.image.shape[3]


@given(st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_a_voxel_takes_the_innermost_region_that_claims_it(probabilities):
    et, tc, wt = (torch.tensor(probabilities) > 0.5).tolist()
    assert to_levels(torch.tensor([probabilities])).item() == (3 if et else 2 if tc else 1 if wt else 0)


@pytest.mark.parametrize(("size", "spacing"), [([8, 8], None), ([8, 8, 8], [1, 0, 1]), ([8, 8, 8], []), (8, None)])
def test_a_bad_grid_is_an_error(size, spacing):
    with pytest.raises(InputError, match="size"):
        Grid(size, spacing)


@pytest.mark.parametrize("step", [1.0, 1 + 1e-7])
def test_a_scan_on_the_grid_is_only_padded(step):
    placement, volumes = Placement((5, 6, 7), (8, 8, 8), (-1.0, -1.0, 0.0), (step,) * 3), torch.rand(2, 5, 6, 7)
    weights = list(map(axis_weights, placement.scan_shape, placement.shape, placement.steps, placement.starts))
    assert placement.box == (slice(1, 6), slice(1, 7), slice(0, 7))
    torch.testing.assert_close(placement.forward(volumes), resample(volumes, weights))
    assert torch.equal(placement.back(placement.forward(volumes)), volumes)
    assert Placement((5, 6, 7), (8, 8, 8), (-1.5, -1.0, 0.0), (step,) * 3).box is None
