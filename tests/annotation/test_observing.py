"""Selecting and drafting with a 3-D model, on our grid and on another bundle's."""

import numpy as np
import pytest
import torch
from monai.inferers import SlidingWindowInferer
from monai.transforms import Orientationd
from torch import nn

from custom_components.annotation import observe_volume, planes_of
from custom_components.annotation.observing import _slice_features
from custom_components.cases import find_cases, read_scan
from custom_components.errors import InputError
from custom_components.networks import WrappedNetwork
from custom_components.networks.features import volume_features
from custom_components.regions import SEQUENCES, to_regions
from custom_components.selection import SELECTORS, create_selector
from custom_components.transforms import segment
from custom_components.transforms.foreign_grid import ForeignGrid
from custom_components.transforms.grid import Grid
from tests.support import phantom, small_unet, write_case

LEVELS = phantom()[1]
GRIDS = {
    "ours": Grid([16, 16, 16], [4, 4, 4], multiple=4),
    "foreign": ForeignGrid(Orientationd("image", "ILA", labels=None), [0, 1, 2, 3]),
}


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """Its axial slices lie along the file's first axis, from head to foot."""
    folder = write_case(
        tmp_path_factory.mktemp("case"), edit=lambda image: image.as_reoriented([[2, -1], [1, -1], [0, -1]])
    )
    return read_scan(find_cases(folder)[0])


def on_grid(grid, scan, maps):
    """Maps (C, X, Y, Z) of the whole phantom, on a network's grid."""
    if grid == "foreign":
        return maps.permute(0, 3, 1, 2).flip(1, 2)
    return GRIDS[grid].place(scan).forward(maps[(slice(None), *scan.box)])


@pytest.mark.parametrize("grid", GRIDS)
def test_the_slice_in_doubt_is_chosen_and_drafted(scan, grid):
    at = int(LEVELS.sum(axis=(0, 1)).argmax()) - 2
    logits = to_regions(torch.from_numpy(LEVELS)[None, None])[0] * 40.0 - 20
    logits[..., at] /= 20
    logits, placement = on_grid(grid, scan, logits), GRIDS[grid](scan)[1]
    selector = create_selector(budget=None, spacing=4)
    observe_volume(selector, "case", scan, placement, logits)
    (choice,) = selector.select()
    doubt = torch.tensor(1.0).sigmoid() * torch.tensor(-1.0).sigmoid()
    pixels = scan.brain[..., at - scan.box[2].start].sum()
    assert (choice.slice, choice.score) == (39 - at, pytest.approx(3 * 16 * float(pixels * doubt), rel=1e-3))
    levels = scan.uncrop(segment(logits, scan, placement).numpy())
    np.testing.assert_equal(planes_of(levels, scan.geometry, [39 - at]), {39 - at: LEVELS[..., at]})


@pytest.mark.parametrize("grid", GRIDS)
def test_each_slice_gets_its_own_features(scan, grid):
    heights = on_grid(grid, scan, torch.arange(40.0).expand(1, *LEVELS.shape))
    coarse = nn.functional.avg_pool3d(heights, 2)
    features = _slice_features(coarse, heights.shape[1:], GRIDS[grid](scan)[1], 3)
    expected = torch.arange(40.0)[scan.box[2]]
    torch.testing.assert_close(features[3:-3, 0, 1, 1], expected[3:-3], atol=0.01, rtol=0)


@pytest.mark.parametrize("method", SELECTORS)
@torch.no_grad()
def test_every_selector_works_with_a_wrapped_network_in_windows(scan, method):
    network = WrappedNetwork(small_unet(), SEQUENCES[::-1], ["WT", "TC", "ET"], SlidingWindowInferer((32, 32, 24)))
    image, placement = GRIDS["ours"](scan)
    selector = create_selector(method, {"references": torch.zeros(1, 256)}, budget=3, spacing=8)
    logits = network(image[None])[0]
    if selector.features:
        with pytest.raises(InputError, match="needs the network's"):
            observe_volume(selector, "case", scan, placement, logits)
    features = selector.features and volume_features(network, image[None], selector.features)
    observe_volume(selector, "case", scan, placement, logits, features)
    assert len({choice.slice for choice in selector.select()}) == 3
    assert selector.pool_size == scan.image.shape[3]
