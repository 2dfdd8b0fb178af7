"""What every method for a 2-D network promises, and each comparison method against its formula."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ignite.engine import Events
from torch import nn
from torch.nn.functional import dropout, one_hot

from custom_components import distributed
from custom_components.errors import InputError
from custom_components.networks import SFADANet
from custom_components.regions import region_logits, region_probabilities
from custom_components.training import ClassLoss
from custom_components.training.comparison.abd import displace, made_easier, patch_confidence
from custom_components.training.comparison.base import gaussian_ramp
from custom_components.training.comparison.decoder import Decoder
from custom_components.training.comparison.dpl import agrees_with_prototypes
from custom_components.training.comparison.upl import upl_loss
from custom_components.training.comparison.urpc import pyramid_consistency
from custom_components.training.methods import COMPARISON_METHODS, METHODS, slice_learner
from custom_components.workflows.resume import Reseed

every_method = pytest.mark.parametrize("method", METHODS)


def small_network():
    """Two scales, and sure enough of many pixels to give pseudo-labels."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(4, 8, 2, stride=2), nn.ReLU(), nn.ConvTranspose2d(8, 8, 2, stride=2), nn.ReLU(), nn.Conv2d(8, 4, 1)
    )
    network[-1].weight.data *= 100
    return network


def engine(method, network=None, unlabelled_seed=0, label_seed=0, size=(8, 12), steps=4, **settings):
    def draw(seed, *shape):
        return torch.randn(*shape, *size, generator=torch.Generator().manual_seed(seed))

    network = small_network() if network is None else network
    slices = SimpleNamespace(images=draw(9, 5, 4), levels=draw(label_seed, 5, 4).argmax(dim=1, keepdim=True).byte())
    slices.unlabelled, slices.cases, slices.seed = draw(unlabelled_seed, 9, 4).half().unbind(), list("aabcd"), 0
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9)
    settings = {"labelled_batch": 2, "unlabelled_batch": 2, "handlers": [Reseed(0)]} | settings
    return slice_learner(method)(torch.device("cpu"), network, optimizer, slices, steps, 2, **settings)


def learnt(method, **settings):
    (trainer := engine(method, **settings)).run()
    return torch.cat([value.flatten() for value in trainer.result()[0].values()])


@every_method
def test_the_result_is_the_network_with_every_weight_trained(method):
    (trainer := engine(method)).run()
    weights, start = trainer.result()[0], small_network().state_dict()
    assert weights.keys() == start.keys()
    assert all(weights[name].isfinite().all() and not torch.equal(weights[name], start[name]) for name in start)
    assert not any(layer._forward_pre_hooks for layer in trainer.network.modules())


@every_method
def test_a_run_follows_from_its_seed_and_its_unlabelled_slices(method):
    assert torch.equal(learnt(method), learnt(method))
    assert not torch.equal(learnt(method), learnt(method, unlabelled_seed=1))
    assert torch.equal(*(learnt(method, unlabelled_seed=seed, unsupervised_weight=0) for seed in (1, 2)))


@every_method
def test_labels_reach_only_the_methods_that_use_them(method):
    same = torch.equal(*(learnt(method, label_seed=seed) for seed in (1, 2)))
    (trainer := engine(method, hold_out=True)).run()
    assert same == (trainer.result()[1] is None) == (method in ("dpl", "upl"))


@every_method
def test_a_resumed_run_ends_like_an_unbroken_one(method):
    def parts(trainer):
        return trainer, trainer.network, trainer.optimizer

    whole, resumed, saved = engine(method, steps=26), engine(method, steps=26), []
    whole.add_event_handler(
        Events.EPOCH_COMPLETED(once=1), lambda: saved.extend(copy.deepcopy(part.state_dict()) for part in parts(whole))
    )
    whole.run()
    for part, state in zip(parts(resumed), saved, strict=True):
        part.load_state_dict(state)
    resumed.run()
    torch.testing.assert_close(resumed.result()[0], whole.result()[0], rtol=0, atol=0)


@pytest.mark.parametrize("method", COMPARISON_METHODS)
def test_slices_that_the_network_pads_and_bfloat16(method, monkeypatch):
    monkeypatch.setenv("BRAIN_TUMOUR_PRECISION", "bfloat16")
    network = SFADANet(width=2, dpmkc=False, mamba="none")
    assert learnt(method, network=network, size=(30, 21), steps=1).isfinite().all()


@pytest.mark.parametrize("method", COMPARISON_METHODS)
def test_mistakes_are_named(method, monkeypatch):
    with pytest.raises(InputError, match="treshold"):
        engine(method, treshold=0.5)
    if method != "abd":
        with pytest.raises(InputError, match="U-shaped"):
            engine(method, nn.Conv2d(4, 4, 1))
    monkeypatch.setattr(distributed, "processes", lambda: 2)
    with pytest.raises(InputError, match="one process"):
        engine(method)


def test_the_decoder_of_sfada_net():
    decoder = Decoder(SFADANet(width=2), torch.zeros(1, 4, 32, 32))
    assert decoder.scales == ("head", *(f"ups.{level}.upsample" for level in (3, 2, 1, 0)))
    assert decoder.channels == (2, 4, 8, 16, 32)
    assert {name.partition(".")[0] for name in decoder.layers} == {"ups", "refine", "head"}


def test_the_ramp_of_the_unlabelled_weight():
    assert [gaussian_ramp(t) for t in (0, 0.5, 1)] == pytest.approx([0.1 * math.exp(-5), 0.1 * math.exp(-1.25), 0.1])


def test_dpl_drops_pixels_that_lie_nearer_to_the_other_prototype():
    features = torch.tensor([0.0, 1, 9, 10, 2, 100]).view(1, 1, 1, 6)
    chance = torch.tensor([0.0, 0.1, 0.2, 1, 0.8, 0.9]).view(1, 1, 1, 6)
    steady = torch.tensor([True] * 5 + [False]).view(1, 1, 1, 6)
    # The prototypes are 8.1 / 2.7 = 3 outside the region and 11.6 / 1.8 = 6.4 inside.
    agreeing = agrees_with_prototypes(features, chance, chance > 0.75, steady)
    assert agreeing.flatten().tolist() == [True, True, False, True, False, True]
    assert agrees_with_prototypes(features, chance / 2, chance > 1, steady).all()  # a batch without tumour


def test_dpl_labels_equal_those_of_whole_passes_with_dropout():
    trainer = engine("dpl", deviation=0.15)
    images = 3 * torch.randn(3, 4, 8, 12).contiguous(memory_format=torch.channels_last)
    source = copy.deepcopy(trainer.network)
    trainer.run()
    torch.manual_seed(1)
    labels, kept = trainer.pseudo_labels(images)
    torch.manual_seed(1)
    with torch.no_grad():
        passes = torch.stack([source[-1](dropout(source[:-1](images), 0.1)) for _ in range(10)]).double()
    chances = torch.stack([region_probabilities(logits.softmax(dim=1)) for logits in passes])
    torch.testing.assert_close(region_logits(passes[0]).sigmoid(), chances[0])
    steady = (torch.stack([region_logits(logits) for logits in passes]) / 2).sigmoid().std(dim=0) < 0.15
    assert torch.equal(labels, chances.mean(dim=0) > 0.75)
    assert torch.equal(
        kept, steady & agrees_with_prototypes(source[:-1](images), chances.mean(0).float(), labels, steady)
    )
    assert 0 < kept.sum() < steady.sum() < steady.numel()


def test_upls_loss_by_hand():
    first = torch.tensor([[1.0, 0.75], [0.96, 0.25]]).view(2, 1, 1, 1, 2)  # two heads, two pixels
    heads = torch.cat([first, 1 - first], dim=2)
    dice = np.mean([1, 2 * 0.96 / 1.96, 1, 1])  # Only the first pixel is sure, and the second class has none.
    entropy = -np.mean([p * math.log2(p) for p in (0.98, 0.02, 0.5, 0.5)])
    assert upl_loss(heads, heads.mean(dim=0) > 0.95).item() == pytest.approx(1 - dice + entropy, abs=1e-5)


def test_upls_heads_share_the_encoder_and_undo_their_mirrors():
    trainer, images = engine("upl", dropout_rate=0), torch.randn(1, 4, 8, 12)
    expected = trainer.network(images.flip(2, 3)).flip(2, 3).softmax(dim=1)
    torch.testing.assert_close(trainer._probabilities(images)[3], expected, atol=1e-4, rtol=0)
    trainer.run()
    assert len({id(head[0].weight) for head in trainer.heads}) == 1
    assert len({head[2].weight.sum().item() for head in trainer.heads}) == 4


def test_urpcs_consistency_is_its_formula():
    logits = torch.randn(4, 2, 4, 3, 5, dtype=torch.float64, requires_grad=True)
    chances, terms = logits.softmax(dim=2), []
    mean = chances.mean(dim=0)
    for scale in chances:
        divergence = (mean * (mean / scale).log()).sum(dim=1, keepdim=True)
        trust = (-divergence).exp()
        terms.append((trust * (scale - mean) ** 2).mean() / trust.mean() + divergence.mean())
    found, expected = pyramid_consistency(logits), sum(terms) / 4
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


def test_urpc_supervises_four_scales():
    trainer = engine("urpc", SFADANet(width=2, dpmkc=False, mamba="none"), size=(32, 32), steps=1)
    assert trainer._pyramid(torch.randn(2, 4, 32, 32)).shape == (4, 2, 4, 32, 32)
    trainer.run()
    assert all(head.weight.any() for head in trainer.heads)


def patches(values):
    """One slice of 4 × 4 patches, each of 2 × 3 pixels, from values (16, C)."""
    return values.T.reshape(1, -1, 4, 4).repeat_interleave(2, dim=2).repeat_interleave(3, dim=3)


def test_abd_replaces_the_least_sure_patch_by_the_nearest_of_the_four_surest():
    own, other = 5.0 * one_hot(torch.zeros(16).long(), 4), torch.zeros(16, 4)
    own[6] = torch.tensor([0, 0, 1.0, 0])
    for place, level, logit in ((1, 0, 9), (2, 1, 8), (11, 2, 7), (12, 3, 6), (15, 2, 1)):  # 15 is nearest, but unsure
        other[place, level] = logit
    assert patch_confidence(patches(own))[0, 6].item() == pytest.approx(math.e / (math.e + 3))
    numbers = torch.arange(16.0)[:, None]
    found = made_easier(patches(numbers), patches(own), patches(100 + numbers), patches(other))
    assert torch.equal(found, patches(numbers.index_fill(0, torch.tensor(6), 111)))


def test_abds_loss_is_its_formula(monkeypatch):
    module = "custom_components.training.comparison.abd"
    monkeypatch.setattr(f"{module}.weak_view", lambda images, rng: images)
    monkeypatch.setattr(f"{module}.strong_view", lambda images, mm, rng: images / 2)
    trainer, supervised = engine("abd", labelled_batch=5, steps=6), ClassLoss()
    images, levels, others = trainer.slices.images, trainer.slices.levels, torch.randn(3, 4, 8, 12)
    trainer._labelled, trainer._unlabelled = lambda rng: (images, levels), lambda rng: others
    network, chosen = trainer.network, np.random.default_rng(0).random(5) < 0.5

    plain = displaced = 0
    for view, other in ((images, images / 2), (images / 2, images)):
        plain += supervised(network(view), levels) / 2
        places = patch_confidence(network(view)).argmax(1), patch_confidence(network(other)).argmin(1)
        harder, labels = displace(view, places[0], other, places[1]), displace(levels, places[0], levels, places[1])
        harder[~chosen], labels[~chosen] = view[~chosen], levels[~chosen]
        displaced += supervised(network(harder), labels) / 2
    weak, strong = (others, network(others)), (others / 2, network(others / 2))
    easier = network(torch.cat([made_easier(*weak, *strong), made_easier(*strong, *weak)]))
    pairs = ((weak[1], strong[1]), (strong[1], weak[1]), (easier, easier), (easier, easier))
    crossed = sum(trainer.dice(logits, peers.argmax(dim=1, keepdim=True)) for logits, peers in pairs)
    for step, factor in ((4, 2), (5, 0)):
        trainer.state.iteration = step
        expected = plain + factor * displaced + gaussian_ramp(step / 6) * crossed
        torch.testing.assert_close(trainer._loss(np.random.default_rng(0)), expected)
