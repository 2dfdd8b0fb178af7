import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d

from custom_components.errors import InputError
from custom_components.selection import RUA
from tests.reference.rugs import plain_ugcs
from tests.selection.contract import SPACING, SelectorContract, cohort, places


class TestRUGS(SelectorContract):
    method = "rugs"
    alpha = 1.0

    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"alpha": 0.9, "candidate_factor": 2},
            {"rescale_scores": False, "min_regions": 25, "feature_grid": 1},
            {"segments": 100, "compactness": 1.0, "min_fraction": 0.03},
        ],
    )
    def test_is_ugcs_on_the_highest_rua_scores(self, options):
        def among(*names):
            return {name: options[name] for name in names if name in options}

        rua = RUA(SPACING, **among("segments", "compactness", "min_fraction", "min_regions"))
        pool = [
            (rua.explain(p, mask), (case, index), adaptive_avg_pool2d(f, options.get("feature_grid", 2)).flatten())
            for case, inputs in cohort().items()
            for index, p, f, mask in zip(*inputs, strict=True)
        ]
        pool.sort(key=lambda entry: -entry[0].score)
        maps, names, features = zip(*pool[: 5 * options.get("candidate_factor", 5)], strict=True)
        scores = torch.tensor([found.score for found in maps], dtype=torch.float64)
        rows = plain_ugcs(torch.stack(features), scores, 5, **{"alpha": self.alpha} | among("alpha", "rescale_scores"))

        choices = self.select(budget=5, **options)
        assert places(choices) == [names[row] for row in rows]
        for rank, (choice, row) in enumerate(zip(choices, rows, strict=True)):
            facts = {"uncertainty": choice.score, "regions": maps[row].regions}
            facts["regions_counted"] = maps[row].regions_counted
            if rank:
                facts["distance"] = min(float(features[row].dist(features[other])) for other in rows[:rank])
            assert choice.score == maps[row].score
            assert choice.facts == pytest.approx(facts)

    def test_earlier_choices_count_as_chosen(self):
        features = torch.tensor([0.0, 1.0, 9.0, 4.0]).view(4, 1, 1, 1)
        case = [0, 10, 20, 30], torch.full((4, 2, 8, 8), 0.5), features, torch.ones(4, 8, 8)
        assert places(self.select({"a": case}, budget=1, labelled=[("a", 0)])) == [("a", 20)]

    def test_ties_go_by_case_then_slice(self):
        same = [1, 0], torch.full((2, 2, 8, 8), 0.5), torch.full((2, 3, 2, 2), 0.1), torch.ones(2, 8, 8)
        assert places(self.select(dict.fromkeys("ba", same), budget=3)) == [("a", 0), ("a", 1), ("b", 0)]

    def test_the_key_follows_the_settings_that_summaries_depend_on(self):
        keys = [self.create(**options).key for options in ({}, {"segments": 100}, {"feature_grid": 1}, {"spacing": 2})]
        assert len(set(keys)) == 4
        assert self.create(alpha=0.3, seed=5).key == keys[0]

    @pytest.mark.parametrize(
        ("key", "value"),
        [
            ("alpha", 1.5),
            ("rescale_scores", "flase"),
            ("candidate_factor", 0),
            ("feature_grid", 0),
            ("segments", 1),
            ("compactness", 0),
            ("min_fraction", 2),
            ("min_regions", 401),
        ],
    )
    def test_its_own_bad_settings_are_named(self, key, value):
        with pytest.raises(InputError, match=key):
            self.create(**{key: value})


class TestPaperRUGS(TestRUGS):
    method = "rugs_paper"
    alpha = 0.5
