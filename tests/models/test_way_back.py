"""Another bundle's preprocessing: a mask comes back to its place, or the case is refused."""

import monai.transforms as mt
import numpy as np
import pytest
import torch

from custom_components.cases import find_cases, read_scan
from custom_components.errors import CaseRefusedError
from custom_components.transforms.foreign_grid import ForeignGrid
from tests.support import write_case

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
KEY = "image"
TRANSPOSE = mt.Transposed(KEY, (0, 3, 2, 1))  # It leaves a phantom's shape as it is.


def function(work):
    return mt.Lambdad(KEY, work)


INVERTED = {
    "transposed": lambda: [TRANSPOSE],
    "turned, then resampled": lambda: [
        mt.Transposed(KEY, (0, 2, 3, 1)),
        mt.Orientationd(KEY, "LPS"),
        mt.Spacingd(KEY, (3, 4, 3.5)),
        mt.CropForegroundd(KEY, KEY),
    ],
    "mirrored unrecorded": lambda: [function(lambda image: image.flip(1))],
    "through numpy": lambda: [mt.ToNumpyd(KEY), function(lambda image: np.rot90(image, axes=(1, 2)).copy())],
    "recorded": lambda: [mt.Flipd(KEY, 0), mt.Rotate90d(KEY), mt.DivisiblePadd(KEY, 16), mt.Rotated(KEY, (0.2, 0, 0))],
    "resized": lambda: [mt.Resized(KEY, (48, 40, 48), mode="trilinear")],
    "resized roughly": lambda: [mt.Resized(KEY, (64, 64, 64), mode="nearest")],
    "own smoothing": lambda: [function(mt.GaussianSmooth(0.6))],
    "own contrast": lambda: [function(torch.log1p), mt.EnsureTyped(KEY, track_meta=False), TRANSPOSE],
}
REFUSED = {
    "rolled": (lambda: [function(lambda image: image.roll(1, 2))], "Lambdad .* cannot be inverted"),
    "sliced": (lambda: [function(lambda image: image[:, 2:])], "Lambdad .* cannot be inverted"),
    "thinned": (lambda: [function(lambda image: image[:, ::2])], "cannot be inverted"),
    "bent": (
        lambda: [mt.GridDistortiond(KEY, 3, [[1.2, 0.8, 1, 1]] * 3, mode="bilinear")],
        "GridDistortiond .* cannot be inverted",
    ),
    "channels": (lambda: [function(lambda image: image[[0, 1, 3, 2]])], "order of the sequences"),
    "cropped": (lambda: [mt.CenterSpatialCropd(KEY, (26, 26, 26))], r"cuts off \d+% of the brain"),
}


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    folder = write_case(tmp_path_factory.mktemp("case"), edit=lambda one: one.as_reoriented([[0, -1], [1, -1], [2, 1]]))
    return read_scan(find_cases(folder)[0])


@pytest.mark.parametrize("name", INVERTED)
def test_the_image_comes_back_to_its_place(scan, name):
    image, placement = ForeignGrid(INVERTED[name](), [1, 0, 2, 3])(scan)
    flair, back = scan.image[3], placement.back(image)[3]
    threshold = flair.max() * 0.7
    found = back > (threshold.log1p() if name == "own contrast" else threshold)
    assert (found != (flair > threshold)).sum() < (0.5 if "roughly" in name else 0.3) * (flair > threshold).sum()
    centres = [mask.nonzero().float().mean(dim=0) for mask in (found, flair > threshold)]
    assert torch.dist(*centres) < (1 if "roughly" in name else 0.5)


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_inverted_is_refused(scan, name):
    steps, message = REFUSED[name]
    with pytest.raises(CaseRefusedError, match=message):
        ForeignGrid(steps(), [0, 1, 2, 3])(scan)
