import pytest
import torch

from custom_components.selection.ugcs import ugcs
from tests.reference.rugs import plain_ugcs

LINE = torch.tensor([[0.0], [1.0], [10.0], [6.0]])
SCORES = torch.tensor([1.0, 0.9, 0.1, 0.7])


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [
        (0.0, [(0, None), (1, 1), (3, 5)]),
        (0.5, [(0, None), (3, 6), (1, 1)]),  # merits 0.5, 0.5 and 0.65; then a tie, which the earlier row wins
        (1.0, [(0, None), (2, 10), (3, 4)]),
    ],
)
def test_worked_example(alpha, expected):
    assert ugcs(LINE, SCORES, 3, alpha=alpha) == expected


def test_an_earlier_slice_pushes_the_first_pick_away():
    assert ugcs(LINE, SCORES, 1, chosen=torch.tensor([[0.0]])) == [(3, 6)]


@pytest.mark.parametrize("rescale_scores", [True, False])
@pytest.mark.parametrize("earlier", [0, 300])
@pytest.mark.parametrize("alpha", [0.2, 0.5, 1.0])
def test_matches_the_plain_greedy_loop(alpha, earlier, rescale_scores):
    generator = torch.Generator().manual_seed(0)
    features = 100 + torch.randn(400 + earlier, 16, generator=generator)
    arguments = features[:400], torch.rand(400, generator=generator), 120, features[400:], alpha, rescale_scores
    assert [pick.row for pick in ugcs(*arguments)] == plain_ugcs(*arguments)


def test_copies_are_at_distance_zero_and_go_in_order():
    features = torch.randn(1, 3072, generator=torch.Generator().manual_seed(0)).repeat(70, 1)
    assert ugcs(features, torch.ones(70), 70) == [(0, None), *((row, 0) for row in range(1, 70))]
