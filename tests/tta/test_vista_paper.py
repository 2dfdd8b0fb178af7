import pytest
import torch

from custom_components.tta import VistaPaper
from tests.reference.vista import PlainVista
from tests.support import needs_cuda, small_images, small_unet

TABLE_2 = [
    (),
    ("lfccs",),
    ("ugps",),
    ("variance_gate",),
    ("pseudo_label_loss",),
    ("consistency_loss",),
    ("lfccs", "ugps", "consistency_loss", "variance_gate"),
]


class Watched(VistaPaper):
    def _learn(self, image, views, anchor, kept):
        self.trace.append({"views": views, "kept": kept})
        return super()._learn(image, views, anchor, kept)


def compare(off, device):
    network = small_unet().double().to(device)
    settings = {"steps": 3, "learning_rate": 1e-2, "variance_threshold": 0.02, "seed": 5}
    plain = PlainVista(network, dilation=3, off=off, **settings)
    tuned = Watched(voxel_mm=6, **settings, **dict.fromkeys(off, False))
    for image in small_images(3, dtype=torch.float64):
        image, tuned.trace = image.to(device), []
        prediction = tuned.predict(image, network)
        torch.testing.assert_close(prediction.logits, plain(image))
        torch.testing.assert_close(prediction.disagreement, plain.trace[-1]["variance"])
        for ours, losses, expected in zip(tuned.trace, tuned.losses, plain.trace, strict=True):
            assert 0 < expected["mask"].float().mean() < 1
            assert 0 < expected["kept"].float().mean() < 1
            torch.testing.assert_close(ours["views"], expected["views"])
            assert "pseudo_label_loss" in off or torch.equal(ours["kept"], expected["kept"])
            assert losses == pytest.approx(expected["losses"], rel=1e-7)
        torch.testing.assert_close(tuned.student.network.state_dict(), plain.student.state_dict())
        torch.testing.assert_close(tuned.adapted_weights(), plain.teacher.state_dict())
    return tuned


@pytest.mark.parametrize("off", TABLE_2, ids=lambda off: "+".join(off) or "full")
def test_equals_the_plain_reference_over_steps_and_cases(off):
    compare(off, "cpu")


@needs_cuda
def test_equals_the_plain_reference_on_cuda():
    compare((), "cuda")


def test_every_switch_changes_what_is_learnt():
    network, (image,) = small_unet(), small_images(1)
    results = [VistaPaper(steps=3, voxel_mm=6, **dict.fromkeys(off, False))(image, network) for off in TABLE_2]
    assert len({result.numpy().tobytes() for result in results}) == len(TABLE_2)


def test_ten_steps_leave_65_percent_of_the_case_in_the_statistics():
    network = torch.nn.Sequential(torch.nn.BatchNorm3d(4), torch.nn.Conv3d(4, 3, 1))
    adapter = VistaPaper()
    adapter(torch.randn(1, 4, 8, 8, 8) * 1e-4 + 2, network)
    assert adapter.adapted_weights()["0.running_mean"].tolist() == pytest.approx([2 * 0.6513] * 4, abs=1e-3)


def test_only_norm_layers_change():
    network, adapter = small_unet(), VistaPaper(steps=2)
    adapter(small_images(1)[0], network)
    changed = {name for name, value in network.state_dict().items() if not value.equal(adapter.adapted_weights()[name])}
    assert changed == {name for name in network.state_dict() if ".N." in name}


def test_a_missing_sequence_is_never_exchanged():
    (image,), adapter = small_images(1), Watched(steps=6)
    image[:, 2], adapter.trace = 0, []
    adapter(image, small_unet())
    assert not any(view[:, 2].any() for step in adapter.trace for view in step["views"])
