import copy

import pytest
import torch

from custom_components.bundling import load_model
from custom_components.cases import make_phantom
from custom_components.imaging.resampling import z_score
from custom_components.imaging.shifts import SiteShift
from custom_components.metrics import dice
from custom_components.regions import to_regions
from custom_components.tta import Vista
from custom_components.tta.correction import correct, noise_level
from custom_components.tta.site import SiteMemory
from custom_components.tta.vista import tumour_box
from tests.support import BUNDLES, small_images, small_unet


def seen_at(site, seed=0, spacing=2, tumour=True):
    image, levels = make_phantom(seed, spacing, tumour)
    return z_score(SiteShift(site)(image, (spacing,) * 3, seed))[None], levels


@pytest.fixture(scope="module")
def shipped():
    return load_model(BUNDLES / "vista_tta").network


def test_noise_level_of_white_noise_on_a_ramp():
    volume = torch.linspace(1, 9, 40).expand(40, 40, 40) + 0.3 * torch.randn(40, 40, 40, generator=torch.manual_seed(0))
    assert noise_level(volume, torch.tensor(0.0)).item() == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("shift", [{"noise": {"FLAIR": 0.8}}, {"bias_field": {"FLAIR": 0.5}}])
def test_correction_brings_one_sequence_nearer_to_the_clean_one(shift):
    (clean, levels), (shifted, _) = seen_at({}), seen_at(shift)
    corrected = correct(shifted, levels > 0, voxel_mm=2).image
    assert (corrected - clean)[0, 3].norm() < 0.75 * (shifted - clean)[0, 3].norm()
    assert torch.equal(corrected != 0, shifted != 0)
    assert torch.equal(corrected[0, 0], shifted[0, 0])


def test_the_shipped_model_gains_under_a_strong_shift(shipped):
    image, levels = seen_at({"bias_field": 0.5, "noise": 0.6}, seed=3)
    prediction = Vista(voxel_mm=2).predict(image, shipped)
    before, after = (dice(logits > 0, to_regions(levels[None, None])).mean() for logits in prediction[1::-1])
    assert after > before + 0.02


def test_a_scan_without_tumour_stays_empty_and_teaches_nothing(shipped):
    adapter = Vista(voxel_mm=2)
    adapter(seen_at("low_field")[0], shipped)
    learnt = copy.deepcopy(adapter.adapted_weights())
    prediction = adapter.predict(seen_at({}, seed=1, tumour=False)[0], shipped)
    assert not (prediction.logits > 0).any()
    assert "no tumour" in prediction.note
    torch.testing.assert_close(adapter.adapted_weights(), learnt, rtol=0, atol=0)


@pytest.mark.parametrize(("means", "evidence"), [((0.1, 0.2), 0), ((0.1, 0.5), 1 - 1.5 * 0.15**2 / (0.3**2 / 2))])
def test_statistics_move_towards_the_sites_by_the_evidence_for_a_shift(means, evidence):
    source = torch.nn.BatchNorm3d(1).eval()
    layer, site = copy.deepcopy(source), SiteMemory()
    for mean in means:
        site.add(torch.zeros(1))
        with site.anchoring([layer], [source], weight=0.5):
            layer(mean + torch.tensor([-1.0, 1.0]).view(1, 1, 2, 1, 1))
    expected = (0.5 * evidence * sum(means) / 2, 1)
    assert (layer.running_mean.item(), layer.running_var.item()) == pytest.approx(expected, abs=1e-5)


def test_a_change_of_site_starts_afresh(shipped):
    adapter = Vista(voxel_mm=2, mirrors=0)
    sites = [{}] * 5 + [{"noise": 0.8}] * 2
    notes = [adapter.predict(seen_at(site, seed)[0], shipped).note for seed, site in enumerate(sites)]
    assert ["afresh" in note for note in notes] == [False] * 5 + [True, False]
    assert (adapter.site.count, adapter.cases_seen) == (2, 7)


def test_a_loss_that_is_not_finite_rolls_back(monkeypatch):
    network, images, adapter = small_unet(), small_images(2), Vista(voxel_mm=6, guard_margin=1)
    adapter(images[0], network)
    before = copy.deepcopy(adapter.state_dict())
    monkeypatch.setattr("custom_components.tta.vista_paper.pseudo_label_loss", lambda z, *_: z.sum() * torch.nan)
    prediction = adapter.predict(images[1], network)
    assert torch.equal(prediction.logits, prediction.source_logits)
    assert "not finite" in prediction.note
    for part in ("student", "teacher", "site"):
        torch.testing.assert_close(adapter.state_dict()[part], before[part], rtol=0, atol=0)
    torch.testing.assert_close(adapter.state_dict()["optimizer"]["state"], before["optimizer"]["state"])


def test_a_drifted_teacher_never_answers_and_is_reset(shipped):
    adapter, (image, _) = Vista(voxel_mm=2), seen_at({})
    adapter.bind(shipped)
    for parameter in adapter.teacher.norms.parameters():
        parameter *= 0.5
    predictions = [adapter.predict(image, shipped) for _ in range(4)]
    assert [torch.equal(one.logits, one.source_logits) for one in predictions] == [True, True, True, False]


def test_the_box_holds_the_tumour_and_keeps_the_sizes_divisible():
    tumour = torch.zeros(160, 96, 40, dtype=torch.bool)
    tumour[140:150, 40:50, 3] = True
    assert tumour_box(tumour, 48)[1:] == (slice(96, 160), slice(12, 76), slice(0, 40))
