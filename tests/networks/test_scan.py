import pytest
import torch

from custom_components.networks import linear_scan
from tests.networks.devices import DEVICES
from tests.reference.sfada_net import step_by_step_scan


def states_and_gradients(scan, decay, drive, upstream):
    decay, drive = decay.clone().requires_grad_(), drive.clone().requires_grad_()
    states = scan(decay, drive)
    return states, *torch.autograd.grad(states, (decay, drive), upstream, materialize_grads=True)


def test_worked_example():
    decay = torch.tensor([9.0, 0.5, 0.0, 0.25, 1.0]).view(1, 5, 1)
    drive = torch.tensor([2.0, 1.0, 4.0, -3.0, 1.0]).view(1, 5, 1)
    assert linear_scan(decay, drive).flatten().tolist() == [2, 2, 4, -2, -1]


@pytest.mark.parametrize("scan", [linear_scan, torch.jit.script(linear_scan)], ids=["eager", "scripted"])
def test_every_short_length_matches_the_recurrence(scan):
    for length in [*range(1, 35), 63, 64, 65, 196]:
        inputs = torch.rand(2, length, 3).double(), *torch.randn(2, 2, length, 3).double()
        with torch.jit.optimized_execution(False):
            found = states_and_gradients(scan, *inputs)
        torch.testing.assert_close(found, states_and_gradients(step_by_step_scan, *inputs))


@pytest.mark.parametrize("device", DEVICES)
def test_float32_holds_over_a_full_slice_from_tiny_to_huge_steps(device):
    step = torch.tensor([1e-6, 1e-3, 0.1, 1, 30, 1e4]) * 2 * torch.rand(1, 12544, 6)
    inputs = torch.exp(-step), step * torch.randn_like(step), torch.randn_like(step)
    found = states_and_gradients(linear_scan, *(x.to(device) for x in inputs))
    expected = states_and_gradients(step_by_step_scan, *(x.double() for x in inputs))
    for ours, exact in zip(found, expected, strict=True):
        assert ours.dtype == torch.float32
        assert ((ours.cpu() - exact).abs().amax(1) <= 1e-4 * exact.abs().amax(1)).all()


def test_gradients_match_finite_differences():
    inputs = torch.rand(2, 2, 11, 2, dtype=torch.float64)
    assert torch.autograd.gradcheck(linear_scan, [x.requires_grad_() for x in inputs])


def test_strided_inputs_are_read_and_left_unchanged():
    decay, drive = torch.rand(2, 2, 3, 20).transpose(2, 3)
    before = decay.clone(), drive.clone()
    torch.testing.assert_close(linear_scan(decay, drive), step_by_step_scan(decay, drive))
    torch.testing.assert_close((decay, drive), before, rtol=0, atol=0)
