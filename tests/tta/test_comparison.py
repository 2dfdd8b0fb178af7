"""Each comparison method against its formula, written plainly."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from custom_components.errors import InputError
from custom_components.tta import create_adapter
from custom_components.tta.comparison.eata import fisher_information
from custom_components.tta.comparison.prompted_shape import Prompts
from custom_components.tta.comparison.smart import connectivity, integrity
from custom_components.tta.comparison.testfit import extreme_blends
from custom_components.tta.losses import logit_entropy
from tests.support import small_images, small_unet


def entropy(p):
    return -(p * p.log() + (1 - p) * (1 - p).log())


def tiny():
    """One batch norm, on the image itself."""
    torch.manual_seed(0)
    return nn.Sequential(nn.BatchNorm3d(4), nn.Conv3d(4, 3, 1)).double().eval()


def images(count):
    return [image + 0.5 for image in small_images(count, (6, 8, 10), torch.float64)]


def moments(image):
    return torch.stack(torch.var_mean(image, dim=(0, 2, 3, 4), correction=0)[::-1])


def normalised_with(statistics, network, image):
    network = copy.deepcopy(network)
    network[0].running_mean, network[0].running_var = statistics
    return network(image)


SOURCE = torch.tensor([[0.0] * 4, [1.0] * 4], dtype=torch.float64)


def test_entropy_is_finite_for_any_logit():
    logits = torch.tensor([-1e4, -3.0, 0.0, 3.0, 1e4])
    torch.testing.assert_close(logit_entropy(logits), entropy(logits.sigmoid()).nan_to_num())


def test_norm_uses_the_cases_own_statistics():
    network, (image,) = tiny(), images(1)
    torch.testing.assert_close(create_adapter("norm")(image, network), normalised_with(moments(image), network, image))


def test_tent_is_adam_on_the_entropy_and_answers_before_the_step():
    network, adapter = tiny(), create_adapter("tent", learning_rate=0.1)
    plain = copy.deepcopy(network).train()
    optimizer = torch.optim.Adam(plain[0].parameters(), 0.1)
    for image in images(3):
        logits = plain(image)
        torch.testing.assert_close(adapter(image, network), logits)
        optimizer.zero_grad()
        entropy(logits.sigmoid()).mean().backward()
        optimizer.step()


def test_eata_keeps_sure_and_novel_samples_and_pulls_towards_the_source():
    network, adapter = tiny(), create_adapter("eata", summaries={"fisher": torch.full((8,), 1e-3)})
    adapter.bind(network)
    chances, limit = torch.tensor([0.01, 0.01, 0.02, 0.5, 0.96], dtype=torch.float64), 0.4 * math.log(2)
    weighted = entropy(chances) * (limit - entropy(chances)).exp()
    assert adapter.loss(chances.logit()).item() == pytest.approx(weighted[[0, 1, 2, 4]].mean().item())
    adapter.student.norms[0].bias.data += 0.5
    assert adapter.loss(chances.logit()).item() == pytest.approx(weighted[4].item() + 2000 * 4 * 1e-3 * 0.25)
    assert adapter.memory["mean"] == pytest.approx(0.9 * 0.25 + 0.1 * 0.96)
    assert adapter.loss(torch.zeros(3)) is None
    assert all(adapter.loss(chances.logit()) is not None for _ in range(50))  # the filter never shuts for good


def test_fisher_information_is_the_squared_gradient():
    network, (image,) = tiny(), images(1)
    found, logits = fisher_information(network, image), network(image)
    nn.functional.binary_cross_entropy(logits.sigmoid(), logits.sigmoid().round().detach()).backward()
    torch.testing.assert_close(found, torch.cat([network[0].weight.grad, network[0].bias.grad]).square())
    with pytest.raises(InputError, match="summarise"):
        create_adapter("eata").bind(network)


def test_come_is_the_entropy_of_an_opinion_and_keeps_the_logits_length():
    logits = torch.tensor([2.0, -1.0, 0.5], dtype=torch.float64).view(1, 3, 1).requires_grad_()
    loss = create_adapter("come").loss(logits)
    evidence = [(math.exp(z / 2), math.exp(-z / 2), 2) for z in (2.0, -1.0, 0.5)]
    expected = -sum(e / sum(row) * math.log(e / sum(row)) for row in evidence for e in row) / 3
    assert loss.item() == pytest.approx(expected, abs=1e-5)
    (gradient,) = torch.autograd.grad(loss, logits)
    assert gradient.norm() > 1e-3
    assert (gradient * logits).sum().item() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("method", ["tent", "eata", "come", "vptta"])
def test_the_gradient_step_matters(method):
    network, stream = small_unet(), torch.cat(small_images(2))
    summaries = {"fisher": fisher_information(network, stream[:1])}
    stepped, still = (
        create_adapter(method, None, summaries, learning_rate=rate)(stream, network) for rate in (None, 0)
    )
    assert not torch.equal(stepped[1], still[1])


def test_vptta_scales_the_central_amplitudes_and_mixes_statistics():
    network, (image,), adapter = tiny(), images(1), create_adapter("vptta", side=3)
    logits = adapter(image, network)
    prompt = torch.ones_like(image[0])
    prompt[:, 2:5, 3:6, 4:7] = adapter.prompt.detach()
    assert (prompt - 1).abs().max().item() == pytest.approx(0.05, abs=1e-4)  # one step of Adam
    axes = (-3, -2, -1)
    prompted = torch.fft.ifftn(torch.fft.fftn(image, dim=axes) * torch.fft.ifftshift(prompt, axes), dim=axes).real
    torch.testing.assert_close(logits, normalised_with(SOURCE.lerp(moments(prompted), 1 / 1.2), network, prompted))


def test_vptta_starts_from_the_nearest_earlier_prompts():
    adapter = create_adapter("vptta", side=1)
    adapter.bind(tiny())
    keys = [[1.0, 0.0]] * 8 + [[0.6, 0.8]] * 8 + [[0.0, 1.0]] * 4
    adapter.memory.update(amplitudes=list(torch.tensor(keys)), prompts=[torch.tensor([key[0]]) for key in keys])
    near, far = math.exp(1 / 0.2), math.exp(0.6 / 0.2)
    assert adapter.first_prompt(torch.tensor([2.0, 0.0])).item() == pytest.approx((near + 0.6 * far) / (near + far))


def test_pass_aligns_statistics_and_answers_with_the_surer_prediction():
    network, (image,), adapter = tiny(), images(1), create_adapter("pass", steps=1)
    adapter.bind(network)
    gaps, start = (moments(image) - SOURCE).abs().mean(dim=1), adapter.memory["slow"]
    assert adapter.alignment(image).item() == pytest.approx((gaps[0] + 0.01 * gaps[1]).item())
    prediction = adapter.predict(image, network)
    assert adapter.alignment(image) < gaps[0] + 0.01 * gaps[1]
    assert logit_entropy(prediction.logits).mean() <= logit_entropy(prediction.source_logits).mean()
    torch.testing.assert_close(adapter.memory["slow"], start.lerp(parameters_to_vector(adapter.trained), 0.11))


def test_each_channel_attends_to_a_tenth_of_the_bank():
    torch.manual_seed(0)
    prompts, features = Prompts(10), torch.randn(1, 10, 5, 6, 5)
    assert torch.equal(prompts.attend(features), features)
    prompts.bank.data.normal_()
    query, key, value = prompts.query(features)[0], prompts.key(prompts.bank)[0], prompts.value(prompts.bank)[0]
    nearest = torch.cosine_similarity(query.flatten(1)[:, None], key.flatten(1)[None], dim=2).argmax(dim=1)
    torch.testing.assert_close(prompts.attend(features), features + value[nearest])


def test_testfit_finds_the_surest_and_the_least_sure_blend():
    surest, least_sure = extreme_blends(torch.tensor([3.0]), torch.tensor([-1.0]))
    assert (surest.item(), least_sure.item()) == pytest.approx((3, 0))


@pytest.mark.parametrize("factor", [0.5, 20])
def test_testfit_answers_with_the_surer_network_and_takes_its_step(factor):
    network, (image,), adapter = tiny(), images(1), create_adapter("testfit", learning_rate=0.1)
    adapter.bind(network)
    adapter.student[1].weight.data *= factor
    student = copy.deepcopy(adapter.student)
    blurred = nn.functional.interpolate(nn.functional.avg_pool3d(image, 2, 1), image.shape[2:], mode="trilinear")
    logits, source = student(blurred), network(image)
    torch.testing.assert_close(adapter(image, network), source if factor < 1 else logits)

    blends = [(step / 100 * logits + (1 - step / 100) * source).detach().sigmoid() for step in range(101)]
    chance, own = max(blends, key=lambda blend: entropy(blend).mean()), logits.sigmoid()
    weights = (2 * chance - 1).abs() * (1 - (2 * own.detach() - 1).abs())
    (weights * -torch.where(chance > 0.95, own, 1 - own).log()).mean().backward()
    torch.testing.assert_close(adapter.student[1].weight, student[1].weight - 0.1 * student[1].weight.grad)


@pytest.mark.parametrize("method", ["testfit", "pass"])
def test_entropies_are_compared_on_exact_logits(method, monkeypatch):
    network, (image,), adapter = tiny(), images(1), create_adapter(method)
    monkeypatch.setattr(adapter, "unadapted", lambda image: network(image).clamp(max=-4))
    torch.testing.assert_close(adapter.predict(image, network).source_logits, network(image))


def test_membn_weighs_source_and_memory_by_their_distance():
    network, (first, second), adapter = tiny(), images(2), create_adapter("membn")
    halfway = (SOURCE + moments(first)) / 2
    torch.testing.assert_close(adapter(first, network), normalised_with(halfway, network, first))
    memory = (moments(first) + moments(second)) / 2
    near, far = ((moments(second) - other).norm(dim=1).sum() for other in (memory, SOURCE))
    expected = (near * SOURCE + far * memory) / (near + far)
    torch.testing.assert_close(adapter(second, network), normalised_with(expected, network, second))


def test_membn_forgets_at_an_outlier():
    network, (image,), adapter = tiny(), images(1), create_adapter("membn")
    adapter(torch.cat([image + 0.01 * step for step in range(12)]), network)
    assert len(adapter.memory["queues"][0]) == 12
    adapter(image + 5, network)
    assert len(adapter.memory["queues"][0]) == 1


def test_smarts_structure_terms():
    tumour = torch.zeros(3, 3, 3)
    tumour[0, 0], tumour[2, 2, 2] = 0.8, 0.6
    assert integrity(tumour).item() == pytest.approx(23)
    assert connectivity(tumour).item() == pytest.approx((1 - 3 / 4) * 0.6 * 1 ** (0.01 + 0.06 * 3 / 4))
    assert connectivity(tumour * (tumour > 0.7)) == 0


def test_smarts_teacher_follows_its_student():
    network, adapter = tiny(), create_adapter("smart")
    adapter(images(1)[0], network)
    torch.testing.assert_close(adapter.teacher[1].weight, network[1].weight.lerp(adapter.student[1].weight, 0.05))
    assert adapter.policy[0].abs().min() > 0
