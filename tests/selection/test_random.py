from collections import Counter

import pytest

from custom_components.errors import InputError
from custom_components.selection import create_selector
from tests.selection.contract import SelectorContract, places


class TestRandom(SelectorContract):
    method = "random"

    def test_every_slice_is_as_likely_across_seeds(self):
        counts = Counter(place for seed in range(200) for place in places(self.select(budget=10, seed=seed)))
        assert len(counts) == 40
        assert 28 < min(counts.values()) <= max(counts.values()) < 72  # 50 ± 3.6 standard deviations

    def test_a_larger_budget_extends_a_smaller(self):
        assert self.select(budget=10)[:4] == self.select(budget=4)

    def test_it_draws_each_cases_slice_by_the_seed(self):
        rounds = [places(self.select(budget=None, seed=seed)) for seed in range(3)]
        assert len({tuple(case for case, _ in chosen) for chosen in rounds}) == 1
        assert len(set(map(tuple, rounds))) == 3


def test_an_unknown_method_lists_the_known_ones():
    with pytest.raises(InputError, match="rugs, rugs_paper, random"):
        create_selector("rug")
