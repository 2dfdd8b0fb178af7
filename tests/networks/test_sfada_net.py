import copy
import io

import pytest
import torch

from custom_components.errors import InputError
from custom_components.networks import SFADANet, sapm
from custom_components.networks.features import forward_with_features
from custom_components.networks.prompt import gumbel_noise
from tests.networks.devices import DEVICES, needs_cuda
from tests.reference.sfada_net import PlainSFADANet, plain_name

TABLE_6 = [(False, "none"), (False, "plain"), (False, "sapm"), (True, "none"), (True, "sapm")]


def perturbed(**options):
    """A network none of whose parameters is still 0 or 1, so that none can be misplaced unnoticed."""
    network = SFADANet(**options)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return network


def with_deepest(network, x):
    if isinstance(network, PlainSFADANet):
        return network.forward_features(x)
    logits, features = forward_with_features(network, x)
    return logits, features.deepest


def outputs_and_gradients(network, x):
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    logits, deepest = with_deepest(network, x)
    (logits.sin().mean() + deepest.sin().mean()).backward()
    return {"logits": logits, "deepest": deepest, "input": x.grad} | {
        name: parameter.grad.flatten() for name, parameter in network.named_parameters()
    }


def test_paper_size_has_the_papers_parameter_count():
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in SFADANet().parameters()) == 24_368_156


@pytest.mark.parametrize(("width", "dpmkc", "mamba"), [(6, *row) for row in TABLE_6] + [(3, True, "sapm")])
def test_training_outputs_and_gradients_match_the_plain_network(width, dpmkc, mamba):
    options = {"width": width, "dpmkc": dpmkc, "mamba": mamba}
    network = perturbed(**options).double()
    plain = PlainSFADANet(**options, noise=gumbel_noise).double().load_weights(network.state_dict())
    x = torch.randn(2, 4, 32, 48, dtype=torch.float64)
    found = {plain_name(name): value for name, value in outputs_and_gradients(network, x).items()}
    torch.testing.assert_close(found, outputs_and_gradients(plain, x))


@pytest.mark.parametrize("device", DEVICES)
def test_float32_inference_matches_the_plain_network_in_float64(device):
    network = perturbed(in_channels=3, out_channels=2, width=5).eval()
    plain = PlainSFADANet(3, 2, 5).double().load_weights(network.state_dict()).eval()
    x = torch.randn(3, 3, 64, 48)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found, expected = with_deepest(network.to(device), x.to(device)), plain.forward_features(x.double())
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-3, check_dtype=False, check_device=False)


@pytest.mark.parametrize("device", DEVICES)
def test_float32_gradients_match_float64(device):
    network, x = perturbed(width=4).eval().to(device), torch.randn(2, 4, 64, 48, device=device)
    exact = copy.deepcopy(network).double()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for model, inputs in (network, x), (exact, x.double()):
            model(inputs).square().mean().backward()
    for (name, found), expected in zip(network.named_parameters(), exact.parameters(), strict=True):
        if found.grad is not None:  # the router learns in training mode only
            assert (found.grad - expected.grad).norm() <= 0.03 * expected.grad.norm() + 1e-6, name


def test_every_parameter_learns():
    network = SFADANet(width=4)
    network(torch.randn(2, 4, 32, 32)).square().mean().backward()
    idle = [name for name, parameter in network.named_parameters() if not parameter.grad.any()]
    assert all(name.endswith("fuse.bias") for name in idle)  # the norm that follows cancels that bias


@pytest.mark.parametrize("size", [(1, 1), (3, 50), (16, 16), (33, 17)])
def test_any_size_is_padded_with_zeros_and_cropped_back(size):
    network, x = SFADANet(width=2).eval(), torch.randn(1, 4, *size)
    logits, deepest = with_deepest(network, x)
    padded = torch.zeros(1, 4, 16 * deepest.shape[2], 16 * deepest.shape[3])
    padded[..., : size[0], : size[1]] = x
    assert logits.shape == (1, 4, *size)
    assert deepest.shape[1] == 32
    torch.testing.assert_close(logits, network(padded)[..., : size[0], : size[1]])


def test_an_empty_slice_gives_finite_outputs_and_gradients():
    results = outputs_and_gradients(SFADANet(width=4), torch.zeros(1, 4, 32, 32))
    assert all(value.isfinite().all() for name, value in results.items() if name != "input")


def test_only_training_is_random():
    network, x = perturbed(width=4), torch.randn(1, 4, 32, 32)
    assert not torch.equal(network(x), network(x))
    network.eval()
    assert torch.equal(network(x), network(x))


def test_slices_do_not_affect_each_other():
    network, x = perturbed(width=4).double().eval(), torch.randn(3, 4, 32, 32).double()
    torch.testing.assert_close(network(x)[1:2], network(x[1:2]))


@pytest.mark.parametrize(("dpmkc", "mamba"), [(True, "sapm"), (False, "plain"), (False, "none")])
def test_torchscript_survives_saving_and_takes_any_size(dpmkc, mamba):
    network, file = perturbed(width=3, dpmkc=dpmkc, mamba=mamba).eval(), io.BytesIO()
    torch.jit.save(torch.jit.script(network), file)
    file.seek(0)
    scripted = torch.jit.load(file)
    with torch.no_grad(), torch.jit.optimized_execution(False):
        for x in torch.randn(2, 4, 64, 48), torch.randn(1, 4, 41, 70):
            torch.testing.assert_close(scripted(x), network(x), rtol=0, atol=1e-3)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_fixed_size_export_holds_only_standard_operations():
    network, x = perturbed(width=2).eval(), torch.randn(1, 4, 32, 32)
    traced = torch.jit.trace(network, x, check_trace=False)
    assert "PythonOp" not in str(traced.inlined_graph)
    x = torch.randn_like(x)
    torch.testing.assert_close(traced(x), network(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        pytest.param("cuda", torch.bfloat16, marks=needs_cuda),
        pytest.param("cuda", torch.float16, marks=needs_cuda),
    ],
)
def test_mixed_precision_keeps_the_recurrence_in_float32(device, dtype, monkeypatch):
    seen, scan = set(), sapm.linear_scan
    monkeypatch.setattr(sapm, "linear_scan", lambda a, b: seen.update([a.dtype, b.dtype]) or scan(a, b))
    network, x = SFADANet(width=8).to(device), torch.randn(2, 4, 64, 64, device=device)
    with torch.autocast(device, dtype):
        logits = network(x)
    logits.float().square().mean().backward()
    assert seen == {torch.float32}
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert (logits - network(x)).abs().mean() < 0.1 * logits.std()


@needs_cuda
def test_a_training_step_can_be_captured_in_a_cuda_graph():
    network, x = SFADANet(width=4).cuda(), torch.randn(2, 4, 32, 32, device="cuda")
    graphed = torch.cuda.make_graphed_callables(network, (x,))
    graphed(x).square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("options", [{"mamba": "ssm"}, {"width": 1}, {"width": 4.5}, {"dpmkc": "false"}])
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        SFADANet(**options)
