"""The comparison selectors: the contract, and each one's own formula."""

import math

import numpy as np
import pytest
import torch

from custom_components.errors import InputError
from custom_components.selection import RUA, create_selector
from custom_components.selection.stdr import embed, source_references
from custom_components.selection.ugtst import above_first_peak
from tests.selection.contract import SPACING, SelectorContract, cohort, places


def flat_slices(chances, features=None):
    """A case whose slices each have one tumour probability, in a brain of 4 × 2 pixels."""
    tumour, brain = torch.tensor(chances).view(-1, 1, 1, 1).expand(-1, 1, 4, 4), torch.zeros(len(chances), 4, 4)
    brain[..., :2] = 1
    maps = torch.tensor(features or [1.0] * len(chances)).view(-1, 1, 1, 1)
    return {"a": (range(len(chances)), torch.cat([1 - tumour, tumour], dim=1), maps, brain)}


class TestLeastConfidence(SelectorContract):
    method = "least_confidence"

    def test_the_score_is_the_mean_doubt_over_the_whole_slice(self):
        choices = self.select(flat_slices([0.1, 0.7, 0.45]), budget=2)
        assert [(one.slice, one.score * 56**2 / 8) for one in choices] == [
            (2, pytest.approx(0.45)),
            (1, pytest.approx(0.3)),
        ]


class TestEntropy(SelectorContract):
    method = "entropy"

    def test_the_score_is_the_mean_entropy_over_the_whole_slice(self):
        first, second = self.select(flat_slices([0.0, 0.5]), budget=2)
        assert (first.slice, first.score, second.score) == (1, pytest.approx(8 * math.log(2) / 56**2), 0)


class TestRUA(SelectorContract):
    method = "rua"

    def test_it_takes_the_highest_region_scores(self):
        scores = {
            (case, index): RUA(SPACING).explain(probabilities[row], brain[row]).score
            for case, (slices, probabilities, _, brain) in cohort().items()
            for row, index in enumerate(slices)
        }
        assert places(self.select(budget=5)) == sorted(scores, key=scores.get, reverse=True)[:5]


class TestCoreset(SelectorContract):
    method = "coreset"

    def test_it_takes_the_farthest_slice_each_time(self):
        _, *maps = flat_slices([0.5] * 5, [0.0, 1.0, 4.0, 9.0, 10.0])["a"]
        choices = self.select({"a": (range(0, 50, 10), *maps)}, budget=2, labelled=[("a", 0)])
        assert [(one.slice, one.score) for one in choices] == [(40, 10), (20, 4)]

    def test_the_seed_draws_the_first(self):
        assert len({places(self.select(budget=1, seed=seed))[0] for seed in range(5)}) > 1


class TestSTDR(SelectorContract):
    method = "stdr"

    def create(self, **options):
        return super().create(summaries={"references": torch.tensor([[0.0], [10.0]]).expand(2, 256)}, **options)

    def test_it_takes_the_farthest_and_the_nearest_by_turns(self):
        choices = self.select(flat_slices([0.5] * 5, [1.0, 5.0, 3.0, 10.0, 8.0]), budget=4)
        assert [(one.slice, one.score) for one in choices] == [(1, 25), (3, 0), (2, 9), (0, 1)]

    def test_the_embedding_follows_the_tumour(self):
        tumour = torch.zeros(1, 1, 32, 32)
        tumour[..., 2, 4] = 0.5
        embedding = embed(torch.cat([1 - tumour, tumour], dim=1), torch.full((1, 2, 32, 32), 3.0)).view(16, 16)
        assert embedding[1, 2] == embedding.sum() == 3 * 1024

    def test_references_are_cluster_centres_of_many_slices(self):
        embeddings = torch.tensor([0.0, 2.0] * 5 + [20.0, 22.0] * 6)[:, None]
        assert sorted(source_references(embeddings).flatten().tolist()) == [1, 21]

    def test_a_model_without_references_is_an_error(self):
        with pytest.raises(InputError, match="summarise"):
            create_selector("stdr")


class TestUGTST(SelectorContract):
    method = "ugtst"

    def test_it_takes_the_middle_of_each_cluster_of_uncertain_slices(self):
        case = flat_slices([0.5] * 6 + [0.01], [0.0, 1.0, 2.0, 50.0, 51.0, 52.0, 900.0])
        assert sorted(one.slice for one in self.select(case, budget=2, candidate_factor=3)) == [1, 4]

    @pytest.mark.parametrize(
        ("values", "expected"), [([0] * 9 + [0.4, 1], 0.7), ([0, 0.015, 0.015, 0.5, 1], 0.75), ([0.3] * 4, 0.3)]
    )
    def test_the_uncertainty_lies_beyond_the_first_peak(self, values, expected):
        assert above_first_peak(np.array(values)) == pytest.approx(expected)
