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

    def test_a_second_round_continues_the_first(self):
        both = places(self.select(budget=10))
        assert places(self.select(budget=6, labelled=both[:4])) == both[4:]


def test_an_unknown_method_lists_the_known_ones():
    with pytest.raises(InputError, match="rugs, rugs_paper, random"):
        create_selector("rug")
