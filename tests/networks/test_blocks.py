import math

import pytest
import torch
from torch.nn import functional as F

from custom_components.networks.instance_norm import InstanceNorm
from custom_components.networks.prompt import PromptRouter, gumbel_noise
from custom_components.networks.sapm import SAPM
from custom_components.networks.state_fusion import StateFusion
from tests.networks.devices import DEVICES


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_instance_norm_matches_pytorch_in_either_layout(affine, layout):
    norm = InstanceNorm(3, affine).double()
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    x = torch.randn(2, 3, 5, 7).double().contiguous(memory_format=layout).requires_grad_()
    upstream = torch.randn(2, 3, 5, 7).double()
    found, expected = (
        (y, torch.autograd.grad(y, (x, *norm.parameters()), upstream))
        for y in (norm(x), F.instance_norm(x, weight=norm.weight, bias=norm.bias))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("affine", [False, True])
def test_a_gpus_instance_norm_keeps_the_dtype_and_the_layout(affine, device):
    norm = InstanceNorm(3, affine).to(device)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    x = (1 + torch.randn(2, 3, 5, 7)).to(device, torch.bfloat16, memory_format=torch.channels_last).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        y = norm._on_gpu(x)
    assert y.dtype == torch.bfloat16
    assert y.is_contiguous(memory_format=torch.channels_last)
    upstream = torch.randn_like(y)
    found, expected = (
        (y, torch.autograd.grad(y, (x, *norm.parameters()), upstream.to(y)))
        for y in (y, F.instance_norm(x.float(), weight=norm.weight, bias=norm.bias))
    )
    torch.testing.assert_close(found, expected, rtol=0.05, atol=0.1, check_dtype=False)


def test_instance_norm_keeps_its_precision_under_a_large_mean():
    x = (1000 + torch.randn(1, 2, 64, 64)).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(InstanceNorm(2)(x), F.instance_norm(x.double()).float(), rtol=0, atol=1e-3)


def test_each_group_of_states_spreads_by_its_own_dilation():
    impulse = torch.zeros(1, 4, 11, 11)
    impulse[..., 5, 5] = 1
    for dilation, group in enumerate(StateFusion(4)(impulse)[0], start=1):
        taps = (5 - dilation, 5, 5 + dilation)
        assert group.nonzero().tolist() == [[row, column] for row in taps for column in taps]


def test_the_four_weights_sum_to_one_and_edges_are_replicated():
    total = StateFusion(4)(torch.ones(1, 4, 2, 3)).sum(dim=1)
    torch.testing.assert_close(total, torch.full((1, 2, 3), 9.0))


def test_state_fusion_learns_the_same_under_bfloat16():
    fusion, states = StateFusion(8), torch.randn(2, 8, 20, 20).contiguous(memory_format=torch.channels_last)
    gradients = []
    for enabled in False, True:
        with torch.autocast("cpu", torch.bfloat16, enabled):
            loss = fusion(states).float().square().mean()
        gradients += torch.autograd.grad(loss, fusion.filters)
    assert (gradients[1] - gradients[0]).norm() < 0.03 * gradients[0].norm()


def test_the_noise_is_standard_gumbel():
    noise = gumbel_noise(torch.empty(2, 2000, 128))
    assert noise.mean() == pytest.approx(0.5772, abs=0.04)
    assert noise.std() == pytest.approx(math.pi / math.sqrt(6), abs=0.04)


def test_prompts_are_drawn_by_the_softmax_in_training_and_by_its_maximum_in_eval():
    prompt, chances = PromptRouter(3, pool_size=3), torch.tensor([0.2, 0.7, 0.1])
    with torch.no_grad():
        prompt.pool.copy_(torch.arange(3))
        prompt.router[-1].weight.zero_()
        prompt.router[-1].bias.copy_(chances.log())
    x = torch.randn(1, 3, 100, 100)
    torch.testing.assert_close(prompt(x).flatten().long().bincount() / 10_000, chances, rtol=0, atol=0.02)
    assert prompt.eval()(x).eq(1).all()


def test_steps_start_log_uniform_between_a_thousandth_and_a_tenth():
    exponents = F.softplus(SAPM(256).to_step.bias).log10()
    quantiles = exponents.quantile(torch.tensor([0, 0.5, 1]))
    torch.testing.assert_close(quantiles, torch.tensor([-3.0, -2.0, -1.0]), rtol=0, atol=0.15)


def test_the_scan_runs_in_row_major_order():
    x = torch.randn(1, 4, 8, 8, dtype=torch.float64, requires_grad=True)
    SAPM(4, plain=True).double()(x)[0, :, 4, 0].sum().backward()
    reach = x.grad[0].abs().sum(dim=0) > 0
    assert reach[:5].all()
    assert not reach[5, 2:].any()
    assert not reach[6:].any()
