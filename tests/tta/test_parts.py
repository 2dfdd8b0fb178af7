import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from custom_components.runtime.convolution import prefer_onednn
from custom_components.tta.lfccs import AmplitudeSwap
from custom_components.tta.losses import confidence_gate, pseudo_label_loss, view_variance
from custom_components.tta.ugps import PAPER_VOXEL_MM, binary_entropy, dilate, dilation_size, uncertain_region
from tests.reference import vista as plain

shapes = st.tuples(*[st.integers(2, 23)] * 3)


@given(shapes, st.sampled_from([0.01, 0.1, 0.25, 1.0]), st.permutations(range(4)))
def test_amplitude_swap_equals_full_ffts(shape, ratio, order):
    image = torch.randn(1, 4, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(AmplitudeSwap(image, ratio)(order[:2]), plain.lfccs(image, order[:2], ratio))


def test_swapping_one_bin_exchanges_the_means():
    image = torch.tensor([1.0, 3.0, 5.0, 7.0]).view(1, 4, 1, 1, 1).repeat(1, 1, 4, 4, 4)
    assert AmplitudeSwap(image)((0, 2))[0, :, 1, 2, 3].tolist() == pytest.approx([5, 3, 1, 7])


@given(shapes, st.sampled_from([1, 3, 7, 15]), st.sampled_from([0.5, 0.95, 0.999]))
def test_uncertain_region_equals_sorting_and_pooling(shape, size, quantile):
    probabilities = torch.rand(1, 3, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.equal(uncertain_region(probabilities, quantile, size), plain.ugps_mask(probabilities, size, quantile))


def test_one_voxel_dilates_to_a_cube():
    mask = torch.zeros(20, 20, 20, dtype=torch.bool)
    mask[10, 10, 1] = True
    assert dilate(mask, 15).sum() == 15 * 15 * 9


def test_dilation_covers_as_much_of_the_head_on_any_grid():
    assert [dilation_size(mm) for mm in (PAPER_VOXEL_MM, 1, 2, 4, 30)] == [15, 19, 9, 5, 1]


def test_entropy_is_finite_when_saturated():
    assert binary_entropy(torch.tensor([-200.0, 0, 30]).sigmoid()).tolist() == pytest.approx([0, math.log(2), 0])


def test_variance_divides_by_the_number_of_views():
    assert view_variance([torch.tensor([value]) for value in (0.0, 0.0, 0.9)]).item() == pytest.approx(0.18)


def test_pseudo_label_loss_by_hand():
    anchor, logits = torch.tensor([0.99, 0.01, 0.5]), torch.tensor([0.0, math.log(3), 9.0])
    loss = pseudo_label_loss(logits, anchor, confidence_gate(anchor, 0.95), negative_weight=0.1)
    assert loss.item() == pytest.approx((math.log(2) + 0.1 * math.log(4)) / 1.1)


def test_no_voxel_kept_is_zero_loss_and_zero_gradient():
    logits = torch.ones(3, requires_grad=True)
    loss = pseudo_label_loss(logits, torch.full((3,), 0.5), torch.zeros(3, dtype=torch.bool), 0.1)
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (1, 1), (3, 2), ((3, 1, 5), 1), (2, 1)])
def test_the_fast_convolution_has_torchs_values_and_gradients(kernel, stride):
    torch.manual_seed(0)
    sizes = (kernel,) * 3 if isinstance(kernel, int) else kernel
    plain = torch.nn.Conv3d(3, 5, sizes, stride, [size // 2 for size in sizes]).requires_grad_(False)
    image, results = torch.randn(1, 3, 6, 7, 8, requires_grad=True), []
    for layer in (plain, prefer_onednn(copy.deepcopy(plain))):
        results.append((output := layer(image), torch.autograd.grad(output.sin().sum(), image)))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)
