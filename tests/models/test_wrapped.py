"""Networks that work in windows, and the parts of nnU-Net's, against plain references."""

import pytest
import torch
from monai.inferers import SlidingWindowInferer
from monai.networks.nets import SegResNet
from torch import nn
from torch.nn.functional import conv3d, instance_norm

from custom_components.networks import WrappedNetwork, wrapped
from custom_components.networks.moments import measure_moments, using_moments
from custom_components.networks.outputs import Outputs, level_logits, winning_regions
from custom_components.networks.planned_unet import VolumeNorm
from custom_components.regions import SEQUENCES, region_logits, to_levels
from custom_components.runtime import channels_last
from custom_components.runtime.winograd import WinogradConv3d
from custom_components.tta import create_adapter
from custom_components.tta.boxes import tumour_box

REGIONS = ["ET", "TC", "WT"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(1, 70, 60), (12, 18, 20), (13, 17, 19), (7, 2, 2100)])
@torch.no_grad()
def test_winograds_convolution_is_the_plain_one(shape):
    layer = WinogradConv3d(32, 5, 3, padding=1)
    maps = torch.randn(2, 32, *shape)
    wanted = conv3d(maps, layer.weight, layer.bias, padding="same")
    torch.testing.assert_close(layer(maps), wanted, atol=2e-4, rtol=0)
    assert not torch.equal(layer(maps), wanted)
    torch.testing.assert_close(layer(list(maps.split([20, 12], dim=1))), wanted, atol=2e-4, rtol=0)


@torch.no_grad()
def test_volume_norm_is_instance_norm():
    layer, maps = VolumeNorm(3, affine=True), channels_last(2 + torch.randn(2, 3, 50, 60, 40))
    layer.weight.normal_(), layer.bias.normal_()
    wanted = instance_norm(maps.double(), weight=layer.weight.double(), bias=layer.bias.double())
    torch.testing.assert_close(layer(maps), wanted.float())


def test_classes_survive_as_regions():
    levels = 3 * torch.randn(1, 4, 500, dtype=torch.float64)
    recovered = level_logits(region_logits(levels))
    torch.testing.assert_close(recovered.exp(), levels.softmax(dim=1).float())
    assert torch.equal(to_levels(winning_regions(recovered))[:, 0].long(), levels.argmax(dim=1))


def test_a_cavity_is_no_tumour():
    regions = Outputs(["whole tumor", "tumor core", "enhancing tumor", "resection cavity"])
    logits = torch.tensor([[[5.0, 5], [5, 5], [-5, -5], [-1, 1]]])
    assert to_levels(regions.regions(logits).sigmoid()).tolist() == [[[2, 0]]]
    classes = Outputs(["background", "NETC", "SNFH", "ET", "RC"])
    logits = torch.eye(5)[None]
    assert to_levels(winning_regions(level_logits(classes.regions(logits)))).tolist() == [[[0, 2, 1, 3, 0]]]


def pointwise(norm):
    """Its answer for a voxel depends on the others only through the norm layers."""
    layers = [nn.Conv3d(4, 6, 1), norm(), nn.ReLU(), nn.Conv3d(6, 6, 1), norm(), nn.ReLU(), nn.Conv3d(6, 3, 1)]
    for layer in layers[1::3]:
        for parameter in layer.parameters():
            parameter.data.uniform_(0.5, 1.5)
    return nn.Sequential(*layers).eval()


def uneven(*shape):
    """An image whose first corner is not like the rest."""
    image = 1 + 2 * torch.randn(1, 4, *shape)
    image[..., : shape[0] // 2, : shape[1] // 2, :] *= 0.1
    return image


@pytest.mark.parametrize("method", ["norm", "membn", "vptta", "tent", "pass", "vista_paper"])
def test_batch_statistics_are_those_of_the_whole_case(method):
    network, image = pointwise(lambda: nn.BatchNorm3d(6)), uneven(16, 16, 8)
    results = []
    for inferer in (None, SlidingWindowInferer(8, overlap=0)):
        adapter = create_adapter(method, steps=None if method in ("norm", "membn") else 1)
        logits = adapter(image, WrappedNetwork(network, SEQUENCES, REGIONS, inferer))
        results.append([logits, *(value for name, value in adapter.adapted_weights().items() if "running" in name)])
    torch.testing.assert_close(*results, atol=0.1 if method == "pass" else 0.02, rtol=0)


def test_of_too_many_windows_a_fair_sample_is_measured(monkeypatch):
    monkeypatch.setattr(wrapped, "MOST_IN_A_BATCH", 8 * 8**3)
    network, image = pointwise(lambda: nn.BatchNorm3d(6)), uneven(32, 32, 16)
    windows = SlidingWindowInferer(8, overlap=0)
    whole, sampled = (
        create_adapter("norm")(image, WrappedNetwork(network, SEQUENCES, REGIONS, one)) for one in (None, windows)
    )
    assert (whole - sampled).abs().mean() < 0.05 * whole.std()


@pytest.mark.parametrize(
    "norm", [lambda: nn.GroupNorm(2, 6), lambda: nn.InstanceNorm3d(6), lambda: VolumeNorm(6, affine=True)]
)
def test_a_patch_with_its_windows_statistics_gets_the_windows_logits(norm):
    network, window = pointwise(norm), uneven(12, 12, 8)
    box = (..., slice(0, 8), slice(0, 6), slice(None))
    with using_moments(measure_moments(network, window)):
        logits_of_patch = network(window[box])
    torch.testing.assert_close(logits_of_patch, network(window)[box], atol=1e-4, rtol=0)
    assert not torch.allclose(network(window[box]), logits_of_patch, atol=0.1)


@pytest.mark.parametrize("folds", [1, 2])
def test_a_large_image_keeps_its_logits_and_takes_gradients_through_a_patch(monkeypatch, folds):
    networks = nn.ModuleList(pointwise(lambda: nn.GroupNorm(2, 6)) for _ in range(folds))
    model = WrappedNetwork(networks, SEQUENCES, REGIONS, SlidingWindowInferer((48, 48, 16)))
    image, results = uneven(45, 48, 13), []
    for most, side in ((10**9, 96), (1000, 16)):
        monkeypatch.setattr(wrapped, "MOST_WITH_GRADIENTS", most), monkeypatch.setattr(wrapped, "PATCH_SIDE", side)
        logits = model(image.requires_grad_())
        results.append((logits, *torch.autograd.grad(logits.square().sum(), [image, networks[-1][-1].weight])))
    (exact, _, wanted), (logits, reach, gradient) = results
    torch.testing.assert_close(logits, exact)
    assert reach[0, 0].count_nonzero() == 32 * 32 * 13
    assert torch.cosine_similarity(gradient.flatten(), wanted.flatten(), dim=0) > 0.95
    patch, box = model.patch(image, [0, 47, 5], [16] * 3)
    torch.testing.assert_close(patch, exact[box], atol=1e-4, rtol=0)


def test_a_box_is_never_smaller_than_the_window():
    tumour = torch.zeros(150, 170, 140, dtype=torch.bool)
    tumour[20:30, 90:100, 60:70] = True
    windows = SlidingWindowInferer((128, 192, 112))
    for inferer, sides in ((windows, (128, 170, 112)), (None, tumour.shape)):
        model = WrappedNetwork(SegResNet(in_channels=4, out_channels=3), SEQUENCES, REGIONS, inferer)
        assert tumour[tumour_box(tumour, 1.0, model)].shape == sides


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_winograds_convolution_on_several_threads(mode):
    layer, maps, threads = WinogradConv3d(32, 5, 3, padding=1), torch.randn(1, 32, 13, 13, 900), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with mode():
            found = layer(maps)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(found, conv3d(maps, layer.weight, layer.bias, padding=1).detach(), atol=2e-4, rtol=0)
