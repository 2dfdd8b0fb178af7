"""What every adaptation method promises."""

import copy
import io

import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer

from custom_components.errors import InputError
from custom_components.runtime import PRECISION_VARIABLE
from custom_components.training.summaries import summarise_source
from custom_components.tta import METHODS, create_adapter
from tests.support import needs_cuda, small_images, small_unet

#: Those that learn from each case as they segment it. ``vista`` learns from a site beforehand.
ADAPTING = [method for method in METHODS if method not in ("none", "vista")]
SUMMARIES = summarise_source(small_unet(), 3, [{"image": small_images(1)[0][0]}])
every_method = pytest.mark.parametrize("method", METHODS)


def adapter(method, **settings):
    return create_adapter(method, 6, SUMMARIES, steps=2 if method == "vista_paper" else None, **settings)


def stream(inferer, network, images):
    return [inferer(image, network) for image in images]


@every_method
def test_is_an_inferer_that_leaves_its_arguments_alone(method):
    network, (image,) = small_unet(), small_images(1)
    before = copy.deepcopy((network.state_dict(), image))
    inferer = adapter(method)
    logits = inferer(MetaTensor(image), network)
    assert isinstance(inferer, Inferer)
    assert isinstance(logits, MetaTensor)
    assert logits.shape == (1, 3, *image.shape[2:])
    assert not logits.requires_grad
    torch.testing.assert_close((network.state_dict(), image), before, rtol=0, atol=0)
    assert all(parameter.requires_grad and parameter.grad is None for parameter in network.parameters())


@every_method
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradient_mode_does_not_matter(method, mode):
    network, images = small_unet(), small_images(2)
    with mode():
        guarded = stream(adapter(method), network, [image.clone() for image in images])
    torch.testing.assert_close(guarded, stream(adapter(method), network, images), rtol=0, atol=0)


@every_method
def test_a_callers_autocast_does_not_matter(method):
    network, images = small_unet(), small_images(2)
    with torch.autocast("cpu", torch.bfloat16):
        cast = stream(adapter(method), network, images)
    torch.testing.assert_close(cast, stream(adapter(method), network, images), rtol=0, atol=0)


@every_method
def test_bfloat16_gives_nearly_the_same_answer(method, monkeypatch):
    network, images = small_unet(), small_images(2)
    expected = stream(adapter(method), network, images)[-1]
    monkeypatch.setenv(PRECISION_VARIABLE, "bfloat16")
    found = stream(adapter(method), network, images)[-1]
    assert found.dtype == torch.float32
    assert 0 < (found.sigmoid() - expected.sigmoid()).abs().mean() < 0.02


@every_method
def test_a_batch_is_a_stream(method):
    network, images = small_unet(), small_images(2)
    together = adapter(method)(torch.cat(images), network)
    assert torch.equal(together, torch.cat(stream(adapter(method), network, images)))


@every_method
def test_episodic_cases_do_not_depend_on_the_ones_before(method):
    network, images = small_unet(), small_images(3)
    last = stream(adapter(method, episodic=True), network, images)[-1]
    assert torch.equal(last, adapter(method, episodic=method == "vista")(images[-1], network))


@every_method
def test_reset_and_a_new_network_each_start_afresh(method):
    network, images, inferer = small_unet(), small_images(2), adapter(method)
    first = stream(inferer, network, images)
    inferer.reset()
    torch.testing.assert_close(stream(inferer, network, images), first, rtol=0, atol=0)
    torch.testing.assert_close(stream(inferer, copy.deepcopy(network), images), first, rtol=0, atol=0)


@every_method
def test_saved_state_goes_on_as_one_stream(method):
    network, images = small_unet(), small_images(4)
    first, second, buffer = adapter(method), adapter(method), io.BytesIO()
    stream(first, network, images[:2])
    torch.save(first.state_dict(), buffer)
    adapted = copy.deepcopy(network)  # as in an adapted bundle
    adapted.load_state_dict(first.adapted_weights())
    second.bind(adapted)
    second.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
    torch.testing.assert_close(stream(second, adapted, images[2:]), stream(first, network, images[2:]), rtol=0, atol=0)


@pytest.mark.parametrize("method", ADAPTING)
def test_adapts_and_carries_on(method):
    network, images, inferer = small_unet(), small_images(3), adapter(method)
    last = stream(inferer, network, images)[-1]
    assert any(not torch.equal(value, inferer.adapted_weights()[name]) for name, value in network.state_dict().items())
    if method not in ("pass", "testfit"):  # these answer with the source's prediction where that is surer
        assert not torch.allclose(last, network(images[-1]), atol=1e-3)
        assert torch.equal(last, adapter(method)(images[-1], network)) == (method == "norm")
    assert inferer.adapted_weights().keys() == network.state_dict().keys()


@pytest.mark.parametrize("method", [method for method in ADAPTING if method not in ("testfit", "smart")])
def test_a_network_with_nothing_to_adapt_is_an_error(method):
    with pytest.raises(InputError, match="nothing to adapt"):
        adapter(method)(small_images(1)[0], small_unet(norm="instance"))


@pytest.mark.parametrize("method", ["vista_paper", "tent"])
def test_a_continued_stream_takes_its_new_learning_rate(method):
    network, first, second = small_unet(), adapter(method), adapter(method, learning_rate=0.5)
    first(small_images(1)[0], network)
    second.bind(network)
    second.load_state_dict(first.state_dict())
    assert second.optimizer.param_groups[0]["lr"] == 0.5


def test_none_is_the_network():
    network, (image,) = small_unet(), small_images(1)
    torch.testing.assert_close(adapter("none")(image, network), network(image), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "vsta"}, "choose from vista, vista_paper"),
        ({"stpes": 2}, "stpes"),
        ({"steps": 0}, "at least 1"),
        ({"mirrors": 4}, "between 0 and 3"),
        ({"lfccs": "maybe"}, "true or false"),
        ({"method": "vista_paper", "betas": [0.9]}, "betas"),
        ({"method": "vista_paper", "betas": [0.9, 1]}, "betas"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        create_adapter(**settings)


@needs_cuda
@every_method
def test_cuda_agrees_with_the_cpu(method):
    network, images = small_unet().double(), small_images(2, dtype=torch.float64)
    expected = stream(adapter(method), network, images)
    found = stream(adapter(method), copy.deepcopy(network).cuda(), [image.cuda() for image in images])
    torch.testing.assert_close(found, expected, check_device=False, atol=1e-5, rtol=1e-5)
