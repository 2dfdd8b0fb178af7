import copy
import io

import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import SlidingWindowInferer
from monai.networks.nets import UNet

from custom_components.networks import WrappedNetwork
from custom_components.regions import REGIONS, SEQUENCES
from custom_components.training import learn_site
from custom_components.training.patch_tuner import finest_layers, masked_loss
from custom_components.training.self_training import MOST_CASES
from custom_components.tta import Vista
from tests.support import needs_cuda, small_images, small_unet
from tests.training.toy import FAINT, Counted, Interruption, case, mean_dice, trained

CASES = [case(seed, FAINT) for seed in range(4)]
IMAGES = [image for image, _ in CASES]


def vista(**settings):
    return Vista(**{"voxel_mm": 6, "steps": 2} | settings)


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def distance(adapter, network):
    return sum((adapter.adapted_weights()[name] - value).abs().sum() for name, value in network.named_parameters())


def test_the_loss_by_hand():
    logits, targets = torch.tensor([[0.0, 0, 9]]).expand(3, 3), torch.tensor([[1.0, 0, 0]]).expand(3, 3)
    expected = torch.tensor(2.0).log() + 1 - (2 * 0.5 + 20) / (1 + 1 + 20)
    torch.testing.assert_close(masked_loss(logits, targets, torch.tensor([[True, True, False]])), expected)
    assert masked_loss(logits, targets, torch.zeros(1, 3, dtype=torch.bool)) == 0


def test_the_finest_layers_are_found_by_their_maps():
    layers = [torch.nn.Conv3d(4, 4, 1), torch.nn.Conv3d(4, 4, 2, 2), torch.nn.ConvTranspose3d(4, 4, 2, 2)]
    network = torch.nn.Sequential(*layers, torch.nn.Conv3d(4, 3, 1))
    assert finest_layers(network, lambda: network(torch.zeros(1, 4, 4, 4, 4))) == [layers[0], layers[2]]


@pytest.mark.parametrize("norm", ["batch", "instance"])
def test_a_site_with_faint_enhancement_is_learnt(norm):
    network, adapter = trained(norm), vista(steps=20, learning_rate=0.03)
    before = copy.deepcopy(network.state_dict())
    assert learn_site(adapter, network, IMAGES).note == ""
    assert mean_dice(lambda image: adapter(image, network), CASES) > mean_dice(network, CASES) + 0.01
    assert_same(network.state_dict(), before)
    assert_same(dict(adapter.student.named_buffers()), dict(network.named_buffers()))


def test_less_data_moves_the_weights_less():
    network, few, many = trained(), vista(steps=12), vista(steps=2)
    steps = [learn_site(few, network, IMAGES[:1]).steps, learn_site(many, network, IMAGES[:3]).steps]
    assert steps == [3, 3]
    assert 0 < distance(few, network) < 0.8 * distance(many, network)


@pytest.mark.parametrize(("new", "earlier", "reads"), [(1, 600, (1, 1)), (600, 600, (MOST_CASES, 0))])
def test_the_work_follows_the_new_cases_and_is_capped(new, earlier, reads):
    lists = [Counted(small_images(1, (8, 8, 8))[0].unbind() * count) for count in (new, earlier)]
    learning = learn_site(vista(steps=1), small_unet(), *lists)
    assert tuple(images.reads for images in lists) == reads
    assert learning.steps == reads[0]


def test_cases_that_are_unreadable_or_show_no_tumour_teach_nothing():
    network, adapter = torch.nn.Conv3d(4, 3, 1), vista()
    torch.nn.init.constant_(network.bias, -99)
    assert learn_site(adapter, network, [None, IMAGES[0]]) == (0, 0, "")
    assert adapter.student is None


def test_a_collapse_is_rolled_back_and_reported():
    network, adapter = trained(), vista()
    learn_site(adapter, network, IMAGES[:2])
    before = copy.deepcopy(adapter.adapted_weights())
    adapter.steps, adapter.learning_rate = 10, 50
    assert "rolled back" in learn_site(adapter, network, IMAGES[2:]).note
    assert_same(adapter.adapted_weights(), before)
    assert "rolled back" in adapter.predict(IMAGES[2][None], network).note


def test_a_resumed_run_is_identical():
    network, whole, resumed, handler = trained(), vista(steps=32), vista(steps=32), Interruption()
    learn_site(whole, network, IMAGES[:2])
    with pytest.raises(KeyboardInterrupt):
        learn_site(resumed, network, IMAGES[:2], handlers=[handler])
    learn_site(resumed, network, IMAGES[:2], handlers=[handler])
    assert handler.iterations == list(range(1, 27))
    assert_same(resumed.adapted_weights(), whole.adapted_weights())


def test_an_adapted_bundle_goes_on_with_the_source_as_its_teacher():
    network, first, second, buffer = trained(), vista(), vista(), io.BytesIO()
    learn_site(first, network, IMAGES[:2])
    torch.save(first.state_dict(), buffer)
    adapted = trained()
    adapted.load_state_dict(first.adapted_weights())
    second.bind(adapted)
    second.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
    learn_site(first, network, IMAGES[2:], IMAGES[:2])
    with torch.inference_mode():
        learn_site(second, adapted, [MetaTensor(image.clone()) for image in IMAGES[2:]], IMAGES[:2])
    assert_same(second.adapted_weights(), first.adapted_weights())
    assert_same(second.source.state_dict(), network.state_dict())
    assert second.cases_learnt == 4


@pytest.mark.parametrize(
    "setting",
    [
        {"seed": 1},
        {"learning_rate": 0.01},
        {"pseudo_label_loss": False},
        {"consistency_loss": False},
        {"input_correction": False},
        {"variance_gate": False},
        {"lfccs": False},
        {"ugps": False},
        {"episodic": True},
        {"self_training": False},
    ],
    ids=str,
)
def test_every_setting_matters(setting):
    network, images = small_unet(), [image[0] / 4 for image in small_images(2)]
    adapters = [vista(steps=4, variance_threshold=0.005, guard_margin=1, **changed) for changed in ({}, setting)]
    for adapter in adapters:
        learn_site(adapter, network, images)
    assert distance(adapters[0], network) != distance(adapters[1], network)


def test_a_wrapped_network_with_its_own_inferer_learns():
    network, adapter = WrappedNetwork(trained(), SEQUENCES, list(REGIONS), SlidingWindowInferer(20)), vista()
    learn_site(adapter, network, IMAGES[:2])
    assert distance(adapter, network) > 0


@pytest.mark.parametrize(("whole_images", "shapes"), [(True, 1), (False, 2)])
def test_a_network_of_one_size_is_given_no_patches(whole_images, shapes):
    torch.manual_seed(0)
    network, seen = UNet(3, 4, 3, (2, 2), (2,)), set()
    network.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].shape))
    learn_site(vista(whole_images=whole_images), network, [torch.randn(4, 48, 8, 8)])
    assert len(seen) == shapes


@needs_cuda
def test_learns_on_a_gpu():
    network, adapter = trained().cuda(), vista()
    learn_site(adapter, network, IMAGES)
    assert distance(adapter, network) > 0
