import pytest
import torch

from custom_components.cases import make_phantom
from custom_components.imaging.resampling import z_score
from custom_components.imaging.shifts import SiteShift
from custom_components.tta.correction import correct, noise_level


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
