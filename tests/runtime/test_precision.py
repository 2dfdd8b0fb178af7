import pytest
import torch

from custom_components import runtime
from custom_components.errors import InputError

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("setting", "is_native", "spatial_dims", "expected"),
    [
        ("", True, 3, torch.bfloat16),
        ("auto", True, 2, torch.float32),
        ("auto", False, 3, torch.float32),
        ("Float32", True, 3, torch.float32),
        ("bfloat16", False, 2, torch.bfloat16),
    ],
)
def test_the_choice_of_precision(monkeypatch, setting, is_native, spatial_dims, expected):
    monkeypatch.setenv(runtime.PRECISION_VARIABLE, setting)
    monkeypatch.setattr("custom_components.runtime.mixed.has_bfloat16", lambda device: is_native)
    layer, seen = {2: torch.nn.Conv2d, 3: torch.nn.Conv3d}[spatial_dims](4, 3, 1), []
    layer.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    with torch.autocast("cpu", torch.float16):
        logits = runtime.forward(layer, torch.ones(1, 4, *[2] * spatial_dims))
    logits.sum().backward()
    assert (seen, logits.dtype, layer.weight.grad.dtype) == ([expected], torch.float32, torch.float32)


def test_an_unknown_precision_is_named(monkeypatch):
    monkeypatch.setenv(runtime.PRECISION_VARIABLE, "fp32")
    with pytest.raises(InputError, match="BRAIN_TUMOUR_PRECISION is 'fp32'; choose from auto, float32"):
        runtime.precision(CPU)


def test_auto_passes_over_apples_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert runtime.pick_device("auto") == CPU
