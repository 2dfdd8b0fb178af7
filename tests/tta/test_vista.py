import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.bundle import ConfigParser

from custom_components.regions import nest
from custom_components.tta import Vista
from custom_components.tta.boxes import WHOLE, tumour_box
from custom_components.tta.teacher import Teacher, brighten
from tests.support import ROOT
from tests.training.toy import FAINT, VOXEL_MM, case, mean_dice, trained


def test_brightening_raises_what_is_bright_in_one_sequence():
    image = case(0)[0][None]
    expected = image.clone()
    expected[0, 1] += 0.6 * (image[0, 1] - 0.5).relu()
    torch.testing.assert_close(brighten(image, {"T1c": 0.6}), expected, atol=1e-4, rtol=0)


def test_the_teacher_finds_faint_enhancement_that_the_source_misses():
    network, cases, adapter = trained(), [case(seed, FAINT) for seed in range(2)], Vista(voxel_mm=6, episodic=True)
    assert mean_dice(lambda image: adapter(image, network), cases) > mean_dice(network, cases) + 0.03


@pytest.mark.parametrize(("chance", "gate", "dropped"), [(0.6, True, True), (0.6, False, False), (0.99, True, False)])
def test_the_gate_drops_voxels_that_are_unsure_and_disputed(chance, gate, dropped):
    image = case(0)[0][None]
    logits = torch.full_like(image[:, :3], chance).logit()

    def network(view):
        return logits if torch.equal(view, image) else torch.full_like(logits, -9)

    teacher = Teacher(VOXEL_MM, False, 0, lfccs=True, ugps=True, variance_gate=gate, variance_threshold=0.05)
    labels = teacher(network, image, logits, WHOLE, np.random.default_rng(0))
    assert labels.trusted.unique().tolist() == [not dropped]
    assert labels.disagreement.mean().item() == pytest.approx(gate * np.var([chance, 0, 0]), abs=1e-3)


def test_before_it_has_learnt_it_answers_as_the_source():
    network, image = trained(), case(0)[0][None]
    torch.testing.assert_close(Vista(voxel_mm=6)(image, network), network(image), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("change", "note"), [(-50, "lost 100%"), (50, "made core"), (torch.nan, "not finite")])
def test_a_wrecked_student_never_answers(change, note):
    network, image, adapter = trained(), case(0)[0][None], Vista(voxel_mm=6)
    adapter.bind(network)
    weights = copy.deepcopy(network.state_dict())
    weights[list(weights)[-1]] += 100 * change
    adapter.adopt(weights)
    prediction = adapter.predict(image, network)
    assert note in prediction.note
    assert torch.equal(prediction.logits > 0, network(image) > 0)


@pytest.mark.parametrize(("cases", "share"), [(0, 0), (6, 0.25), (600, 0.5)])
def test_the_teachers_say_grows_with_the_site(cases, share, monkeypatch):
    monkeypatch.setattr("custom_components.tta.new_parts._LARGEST_ML", 0)
    network, image, adapter = trained(), case(0, FAINT)[0][None], Vista(voxel_mm=6)
    adapter.bind(network)
    adapter.adopt(network.state_dict())
    adapter.cases_learnt = cases
    expected = network(image).lerp(Vista(voxel_mm=6, episodic=True)(image, network), share)
    torch.testing.assert_close(adapter(image, network), expected, atol=0.01, rtol=1e-3)


def test_the_sources_mask_is_not_computed_twice(monkeypatch):
    network, image, adapter = trained(), case(0)[0][None], Vista(voxel_mm=6)
    adapter.bind(network)
    adapter.adopt(network.state_dict())
    computed = adapter.predict(image, network).source_logits
    adapter.pseudo_labels(image, np.random.default_rng(0))
    monkeypatch.delattr("custom_components.tta.adapter.Adapter.unadapted")
    remembered = adapter.predict(image, network).source_logits
    torch.testing.assert_close(remembered.sigmoid(), computed.sigmoid(), atol=1e-3, rtol=0)
    assert torch.equal(nest(remembered) > 0, nest(network(image)) > 0)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_earlier_releases_state_keeps_its_adapted_and_its_source_weights(release):
    bundle = ROOT / "tests/stored" / release / "adapted"
    weights = torch.load(bundle / "models/model.pt", weights_only=True)
    state = torch.load(bundle / "state/stream.pt", weights_only=True)["state"]
    network = ConfigParser(ConfigParser.load_config_file(bundle / "configs/inference.yaml")).network_def
    network.load_state_dict(weights)
    adapter = Vista(voxel_mm=6)
    adapter.bind(network)
    adapter.load_state_dict(state)
    torch.testing.assert_close(dict(adapter.adapted_weights()), dict(weights), rtol=0, atol=0, check_stride=False)
    first_norm = next(layer for layer in adapter.source.modules() if isinstance(layer, torch.nn.BatchNorm3d))
    assert torch.equal(first_norm.weight, state["source"]["0.weight"])
    assert adapter.cases_seen == 3


@given(st.lists(st.tuples(st.integers(0, 159), st.integers(0, 143), st.integers(0, 19)), min_size=1, max_size=3))
def test_the_box_holds_the_tumour_and_keeps_the_sizes_divisible(voxels):
    tumour = torch.zeros(160, 144, 20, dtype=torch.bool)
    tumour[tuple(zip(*voxels, strict=True))] = True
    part = tumour[tumour_box(tumour, voxel_mm=1)]
    assert part.sum() == tumour.sum()
    assert (part.shape[0] % 32, part.shape[1] % 16, part.shape[2]) == (0, 0, 20)
    assert len(voxels) > 1 or part.shape == (64, 32, 20)
