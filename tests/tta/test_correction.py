import numpy as np
import pytest
import torch

from custom_components.cases import make_phantom
from custom_components.imaging.resampling import z_score
from custom_components.imaging.shifts import SiteShift
from custom_components.tta.boxes import WHOLE
from custom_components.tta.correction import USUAL_ECHO, correct, echo_level, noise_level
from custom_components.tta.teacher import Teacher


def seen_at(site, seed=0, spacing=2, tumour=True):
    image, levels = make_phantom(seed, spacing, tumour)
    return z_score(SiteShift(site)(image, (spacing,) * 3, seed))[None], levels


def test_noise_level_of_white_noise_on_a_ramp():
    volume = torch.linspace(1, 9, 40).expand(40, 40, 40) + 0.3 * torch.randn(40, 40, 40, generator=torch.manual_seed(0))
    assert noise_level(volume, torch.tensor(0.0)).item() == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("shift", [{"noise": {"FLAIR": 0.8}}, {"bias_field": {"FLAIR": 0.5}}])
def test_correction_brings_one_sequence_nearer_to_the_clean_one(shift):
    (clean, levels), (shifted, _) = seen_at({}), seen_at(shift)
    corrected = correct(shifted, levels > 0, voxel_mm=2)
    assert (corrected - clean)[0, 3].norm() < 0.75 * (shifted - clean)[0, 3].norm()
    assert torch.equal(corrected != 0, shifted != 0)
    assert torch.equal(corrected[0, 0], shifted[0, 0])


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_echo_level_of_white_noise_is_its_autocorrelation(axis, share):
    noise = torch.randn(96, 96, 96, generator=torch.manual_seed(0))
    expected = share / (1 + share**2) * (96 - 10) / 96
    assert echo_level(noise + share * noise.roll(10, axis), voxel_mm=2) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("site", "is_ghosted"), [("ghosted", True), ({}, False), ("thick", False), ("coarse", False)])
def test_the_teacher_restores_nothing_under_ghosting(site, is_ghosted):
    (image, _), seen = seen_at(site), []
    assert (echo_level(image[0, 1], 2) > USUAL_ECHO) == is_ghosted
    teacher, logits = Teacher(2, True, 0, False, False, False, 0.05), -torch.ones_like(image[:, :3])
    teacher(lambda view: seen.append(view) or logits, image, logits, WHOLE, np.random.default_rng(0))
    assert torch.equal(seen[0], image) == is_ghosted
