"""What every comparison backbone promises, and their blocks against their formulas."""

import pytest
import torch
from torch.nn.functional import silu, softplus

from custom_components import runtime
from custom_components.errors import InputError
from custom_components.networks import SwinUMamba, TransAttUnet, VMUNet
from custom_components.networks.comparison.trans_att_unet import Bottleneck
from custom_components.networks.comparison.vss import VSSBlock
from custom_components.networks.features import forward_with_features
from custom_components.training import ClassLoss
from custom_components.training.comparison.decoder import Decoder
from custom_components.training.losses import supervised_loss
from tests.networks.devices import DEVICES

every_backbone = pytest.mark.parametrize("kind", [TransAttUnet, VMUNet, SwinUMamba])


def perturbed(module):
    for parameter in module.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return module.double()


@pytest.mark.parametrize(
    ("kind", "count"), [(TransAttUnet, 22_663_874), (VMUNet, 27_427_561), (SwinUMamba, 59_885_620)]
)
def test_the_published_sizes(kind, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in kind(3, 1).parameters()) == count


@every_backbone
@torch.no_grad()
def test_any_size_is_padded_and_slices_do_not_affect_each_other(kind):
    network, x = perturbed(kind(width=8)).eval(), torch.randn(2, 4, 21, 53, dtype=torch.float64)
    logits, features = forward_with_features(network, x)
    assert (logits.shape, features.finest.shape) == ((2, 4, 21, 53), (2, 1, 32, 64))
    assert features.deepest.shape[1] == 64
    torch.testing.assert_close(logits[1:], network(torch.nn.functional.pad(x[1:], [0, 11, 0, 11]))[..., :21, :53])
    torch.testing.assert_close(runtime.for_inference(network)(x), logits)
    assert network.get_submodule(Decoder(network, x[:1]).scales[0]).out_channels == 4


@every_backbone
@pytest.mark.parametrize("device", DEVICES)
def test_every_parameter_learns_in_mixed_precision(kind, device):
    network, x = kind(width=8).to(device), torch.randn(4, 4, 32, 40, device=device)
    if kind is TransAttUnet:
        network.bottleneck.gain.data += 1
    with runtime.autocast(x, torch.bfloat16):
        outputs = network(x)
    supervised_loss(ClassLoss(), outputs, x.argmax(dim=1, keepdim=True).byte()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    idle = [name for name, parameter in network.named_parameters() if not parameter.grad.any()]
    assert all(name.endswith("bias") for name in idle)  # A norm or a softmax cancels some.


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@torch.no_grad()
def test_a_traced_vss_block_holds_only_standard_operations():
    network, (x, other) = VSSBlock(4, state_size=2, drop_path=0.1).eval(), torch.randn(2, 1, 4, 2, 3)
    traced = torch.jit.trace(network, x, check_trace=False)
    assert "PythonOp" not in str(traced.inlined_graph)
    with torch.jit.optimized_execution(False):
        torch.testing.assert_close(traced(other), network(other), rtol=0, atol=1e-3)


def test_swin_umamba_gives_four_scales_in_training():
    outputs = SwinUMamba(width=2, state_size=1)(torch.randn(1, 4, 40, 30))
    assert [output.shape[2:] for output in outputs] == [(40, 30), (20, 15), (10, 8), (5, 4)]


def test_a_vss_block_equals_four_step_by_step_scans():
    block, x = perturbed(VSSBlock(3, state_size=2, drop_path=0)), torch.randn(1, 3, 3, 4, dtype=torch.float64)
    normed = block.input_norm(x)
    signal = silu(block.local(block.to_signal(normed)))[0]
    by_rows = [(row, column) for row in range(3) for column in range(4)]
    by_columns, total = sorted(by_rows, key=lambda pixel: pixel[::-1]), torch.zeros_like(signal)
    for scan, pixels in zip(block.scans, (by_rows, by_rows[::-1], by_columns, by_columns[::-1]), strict=True):
        state = 0
        for row, column in pixels:
            token = signal[:, row, column]
            step, write, read = scan.to_selection(token).split([1, 2, 2])
            step = softplus(scan.to_step(step))[:, None]
            state = torch.exp(step * -scan.log_rate.exp()) * state + step * write * token[:, None]
            total[:, row, column] += state @ read + scan.skip * token
    expected = x + block.to_output(block.norm(total[None]) * silu(block.to_gate(normed)))
    torch.testing.assert_close(found := block(x), expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), block.parameters()) for y in (found, expected)))


def test_the_bottleneck_is_attention_over_pixels_and_over_channels():
    block, x = perturbed(Bottleneck(16)).eval(), torch.randn(1, 16, 2, 3, dtype=torch.float64)
    query, key, value = (layer(x)[0].flatten(1) for layer in (block.query, block.key, block.value))
    spatial = x[0].flatten(1) + block.gain * value @ (query.T @ key).softmax(dim=1).T
    places = [torch.cat([block.columns[:, column], block.rows[:, row]]) for row in range(2) for column in range(3)]
    maps = x[0].flatten(1) + torch.stack(places, dim=1)
    torch.testing.assert_close(block(x)[0].flatten(1), spatial + (maps @ maps.T / 4).softmax(dim=1) @ maps)


@pytest.mark.parametrize(("kind", "width"), [(VMUNet, 6), (SwinUMamba, 5), (TransAttUnet, 0)])
def test_a_bad_width_is_named(kind, width):
    with pytest.raises(InputError, match="width"):
        kind(width=width)


def test_a_slice_beyond_the_position_tables_is_refused():
    with pytest.raises(InputError, match="up to 512"):
        TransAttUnet(width=1)(torch.zeros(1, 4, 513, 8))
