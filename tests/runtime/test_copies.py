"""A copy made for inference gives what the network gives."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from monai.networks.nets import BasicUNet, DynUNet, SegResNet, UNet
from torch import nn

from custom_components import runtime
from custom_components.cases import make_phantom
from custom_components.imaging.resampling import z_score
from custom_components.models import load_model
from custom_components.runtime import screening
from custom_components.runtime.boxes import cover
from tests.support import BUNDLES


def dynunet(strides=(1, 2, 2), kernel=3, **options):
    options = {"norm_name": "batch", "filters": [4] * len(strides)} | options
    return DynUNet(3, 4, 3, [kernel] * len(strides), strides, strides[1:], **options)


def shared_activation():
    relu = nn.ReLU()
    return nn.Sequential(relu, nn.Conv3d(4, 3, 3, padding=1), relu, nn.BatchNorm3d(3))


def with_statistics(network):
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm3d):
            for tensor in (layer.running_mean, layer.running_var, layer.weight.data, layer.bias.data):
                tensor.add_(torch.rand_like(tensor) - 0.5)
    return network.eval()


@pytest.fixture(autouse=True)
def _screen_small_volumes(monkeypatch):
    torch.manual_seed(0)
    for name, value in {"FEWEST_VOXELS": 0, "_OVERHEAD": 1e6, "_MOST_VOXELS": 10_000}.items():
        monkeypatch.setattr(screening, name, value)


@pytest.mark.parametrize(
    ("build", "norms_left"),
    [
        (lambda: dynunet(res_block=True, dropout=0.2, deep_supervision=True), False),
        (lambda: dynunet((1, (2, 2, 1), 2), kernel=(5, 3, 1), trans_bias=True), False),
        (lambda: dynunet(norm_name="instance"), False),
        (lambda: UNet(3, 4, 3, (4, 6, 8), (2, 2), num_res_units=2, norm="batch"), False),
        (lambda: UNet(3, 4, 3, (4, 6), (2,), norm="batch", adn_ordering="ADN"), True),
        (lambda: BasicUNet(3, 4, 3, [2] * 6, norm="batch"), False),
        (lambda: SegResNet(3, 2, 4, 3, norm="batch"), True),
        (shared_activation, True),
    ],
)
@torch.no_grad()
def test_folding_keeps_the_logits(build, norms_left):
    network, images = with_statistics(build()), torch.randn(2, 4, 32, 16, 32)
    expected, fast = network(images), runtime.for_inference(network)
    torch.testing.assert_close(runtime.forward(fast, images), expected, atol=1e-4, rtol=1e-4)
    assert any(isinstance(layer, nn.BatchNorm3d) for layer in fast.modules()) == norms_left
    assert torch.equal(network(images), expected)


@pytest.fixture(scope="module")
def shipped():
    """The shipped network, a phantom, and the plain logits."""
    network = load_model(BUNDLES / "source_unet").network
    image = z_score(make_phantom(0, 2)[0])[None, :, 8:72, 16:80, 8:72]
    with torch.no_grad():
        return network, image, network(image)


@torch.no_grad()
def test_screening_is_exact_near_tumour_and_skips_most_of_the_rest(shipped):
    network, image, expected = shipped
    found = runtime.forward(runtime.for_inference(network), image)
    assert (expected > 0).sum() > 500
    assert torch.equal(found > 0, expected > 0)
    torch.testing.assert_close(found[expected > -2], expected[expected > -2], atol=1e-3, rtol=0)
    estimated = (found - expected).abs() > 1e-3
    assert estimated.float().mean() > 0.5
    assert found[estimated].max() < screening.THRESHOLD
    torch.testing.assert_close(runtime.for_inference(network, screen=False)(image), expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_an_estimate_that_misses_tumour_is_not_trusted(shipped, monkeypatch):
    network, image, expected = shipped
    monkeypatch.setattr(screening, "THRESHOLD", 1000)
    torch.testing.assert_close(runtime.for_inference(network)(image), expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_screening_works_in_bfloat16():
    network, images = with_statistics(dynunet(res_block=True)), torch.randn(1, 4, 16, 16, 16)
    found, expected = runtime.forward(runtime.for_inference(network), images, torch.bfloat16), network(images)
    assert found.dtype == torch.float32
    assert 0 < (found - expected).abs().mean() < 0.02 * expected.abs().mean()


@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=9)), st.integers(0, 2), st.integers(1, 30))
def test_boxes_hold_every_marked_voxel_once(marked, margin, overhead):
    count = np.zeros(marked.shape, int)
    for box in cover(marked, margin, overhead, largest=40):
        assert count[box].size <= 40
        count[box] += 1
    assert count.max() == marked.any()
    assert count[marked].all()


def test_buffers_of_every_dtype_are_copied():
    source, target = (torch.nn.Sequential(torch.nn.BatchNorm2d(2), torch.nn.BatchNorm2d(2)) for _ in range(2))
    source(torch.randn(3, 2, 4, 4))
    runtime.copy_buffers(source, target)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("kernel", "stride", "bias"), [(3, 1, True), (3, 2, False), (1, 2, True), (2, 2, True)])
@pytest.mark.parametrize("through", [False, True])
def test_a_copy_that_is_trained_has_the_networks_gradients(kernel, stride, bias, through):
    torch.manual_seed(0)
    layer = nn.Conv3d(5, 6, kernel, stride, kernel // 2, bias=bias)
    image, results = torch.randn(1, 5, 6, 7, 8, requires_grad=through), []
    for network in (layer, runtime.frozen(layer).requires_grad_(True)):
        inputs = [*network.parameters(), image] if through else list(network.parameters())
        results.append(torch.autograd.grad(network(image).square().mean(), inputs))
    torch.testing.assert_close(*results)
