"""What every selector promises. A method's test class inherits this and sets ``method``."""

import io
from functools import cache

import pytest
import torch

from custom_components.errors import CaseRefusedError, InputError
from custom_components.selection import create_selector
from tests.reference.rugs import made_up_case

SPACING = 4.0


@cache
def cohort():
    """Five cases of eight slices, numbered from 10, each in a box of its own size."""
    shapes = {f"case{i}": (8, 24 + 2 * i, 30 - i) for i in range(5)}
    return {
        case: (range(10, 18), *made_up_case(seed, shape, shape, (6, 2 + seed % 2, 3)))
        for seed, (case, shape) in enumerate(shapes.items())
    }


def places(choices):
    return [(choice.case, choice.slice) for choice in choices]


class SelectorContract:
    method = None

    def create(self, **options):
        return create_selector(self.method, **{"spacing": SPACING, **options})

    def observed(self, cases=None, **options):
        selector = self.create(**options)
        for case, inputs in (cohort() if cases is None else cases).items():
            selector.observe(case, *inputs)
        return selector

    def select(self, cases=None, **options):
        return self.observed(cases, **options).select()

    @pytest.mark.parametrize(
        ("budget", "count"), [(0.1, 4), (0.001, 1), (1, 1), (7, 7), (39, 39), (99, 40), (1.0, 40), ("all", 40)]
    )
    def test_keeps_the_budget_with_distinct_slices_of_the_pool(self, budget, count):
        chosen = places(self.select(budget=budget))
        assert len(chosen) == len(set(chosen)) == count
        assert all(index in cohort()[case][0] for case, index in chosen)

    def test_the_default_budget_is_five_percent(self):
        selector = self.observed()
        assert (selector.pool_size, len(selector.select())) == (40, 2)

    def test_the_seed_alone_decides_and_the_global_generator_is_untouched(self):
        first = self.select(budget=6, seed=3)
        state = torch.manual_seed(99).get_state()
        assert self.select(budget=6, seed=3) == first
        assert torch.equal(torch.get_rng_state(), state)

    def test_selecting_twice_gives_the_same(self):
        selector = self.observed(budget=6)
        assert selector.select() == selector.select()

    def test_the_order_of_cases_and_slices_does_not_matter(self):
        backwards = {
            case: (slices[::-1], *(tensor.flip(0) for tensor in tensors))
            for case, (slices, *tensors) in reversed(cohort().items())
        }
        assert self.select(backwards, budget=6) == self.select(budget=6)

    def test_ties_are_broken_the_same_way_in_any_order(self):
        same = range(4), torch.full((4, 2, 8, 8), 0.5), torch.full((4, 3, 2, 2), 0.1), torch.ones(4, 8, 8)
        chosen = self.select(dict.fromkeys("abc", same), budget=5)
        assert chosen == self.select(dict.fromkeys("cab", same), budget=5)
        assert len(set(places(chosen))) == 5

    @pytest.mark.parametrize(("budget", "count"), [(6, 6), (0.1, 4), ("all", 34)])
    def test_earlier_choices_are_not_repeated_and_cost_nothing(self, budget, count):
        earlier = places(self.select(budget=6))
        later = places(self.select(budget=budget, labelled=[*earlier, ("absent", 3)]))
        assert len(later) == count
        assert not set(later) & set(earlier)

    def test_an_empty_or_fully_labelled_pool_gives_no_choices(self):
        slices, *tensors = cohort()["case0"]
        assert self.select({}) == []
        assert self.select({"empty": ([], *(tensor[:0] for tensor in tensors))}) == []
        assert self.select({"a": (slices, *tensors)}, labelled=[("a", index) for index in slices]) == []

    @pytest.mark.parametrize("budget", [3, None])
    def test_an_explicit_count_replaces_the_budgets(self, budget):
        selector = self.observed(budget=budget)
        assert [len(set(places(selector.select(count)))) for count in (0, 1, 12, 99)] == [0, 1, 12, 40]

    def test_a_summary_serves_any_budget_cohort_and_round(self):
        later = self.create(budget=20, labelled=[("case0", 12)])
        for case, inputs in cohort().items():
            alone = self.create(budget=1)
            later.add(case, alone.observe(case, *inputs))
            assert alone.key == later.key
        assert later.select() == self.select(budget=20, labelled=[("case0", 12)])

    @pytest.mark.parametrize("budget", [2, None])
    def test_cases_without_a_slice_come_first(self, budget):
        chosen = self.select(budget=budget, labelled=[("case0", 10), ("case2", 10), ("case3", 17)])
        assert {choice.case for choice in chosen[:2]} == {"case1", "case4"}

    def test_a_new_case_catches_up_with_the_others(self):
        earlier = [(f"case{number}", index) for number in range(4) for index in (10, 11, 12)]
        assert {choice.case for choice in self.select(budget=3, labelled=earlier)} == {"case4"}

    @pytest.mark.parametrize("budget", [1, None])
    def test_slices_near_earlier_ones_come_last(self, budget):
        selector = self.observed({"a": cohort()["case0"]}, budget=budget, labelled=[("a", 11), ("a", 13)])
        assert selector.select()[0].slice in (16, 17)
        assert ("a", 12) not in places(selector.select(2))
        if budget:
            assert selector.select(6)[-1].slice == 12

    def test_no_budget_takes_a_slice_from_each_of_the_24_least_sure_cases(self):
        def case(unsure):
            tumour = torch.zeros(3, 1, 8, 8)
            tumour[0], tumour.view(3, 64)[1, :unsure] = 1, 0.5
            return range(3), torch.cat([1 - tumour, tumour], dim=1), torch.ones(3, 2, 2, 2), torch.ones(3, 8, 8)

        chosen = self.select({str(unsure): case(unsure) for unsure in range(1, 31)}, budget=None)
        assert [int(choice.case) for choice in chosen] == list(range(30, 6, -1))
        assert len(self.select(budget=None)) == 5

    def test_saved_summaries_of_shards_merge_into_the_same_choices(self):
        options = {"budget": 0.05}
        merged, cases = self.create(**options), list(cohort().items())
        for shard in cases[::2], cases[1::2]:
            selector = self.create(**options)
            for case, inputs in shard:
                file = io.BytesIO()
                torch.save(selector.observe(case, *inputs), file)
                file.seek(0)
                merged.add(case, torch.load(file, weights_only=True))
        assert merged.select() == self.select(**options)

    def test_a_summary_is_small_and_leaves_the_inputs_alone(self):
        slices, probabilities, features, brain = cohort()["case0"]
        inputs = probabilities.clone().requires_grad_(), features.clone().requires_grad_(), brain.clone()
        summary = self.create().observe("a", slices, *inputs)
        assert all(len(tensor) == 8 and not tensor.requires_grad for tensor in summary.values())
        assert sum(tensor.untyped_storage().nbytes() for tensor in summary.values()) < 8 * 256
        torch.testing.assert_close(inputs, (probabilities, features, brain), rtol=0, atol=0)

    @pytest.mark.parametrize(
        "device",
        ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))],
    )
    def test_takes_half_precision_on_any_device(self, device):
        slices, probabilities, features, brain = cohort()["case0"]
        inputs = probabilities.to(device, torch.bfloat16), features.to(device, torch.bfloat16), brain.to(device)
        summary = self.create().observe("a", torch.tensor(slices, device=device), *inputs)
        assert all(tensor.is_cpu and tensor.isfinite().all() for tensor in summary.values())

    @pytest.mark.parametrize(
        ("key", "value"),
        [
            *(("budget", value) for value in (0, 0.0, -3, 1.5, float("nan"), True, "some")),
            ("seed", 0.5),
            ("spacing", 0),
            ("bugdet", 3),
        ],
    )
    def test_bad_settings_are_named(self, key, value):
        with pytest.raises(InputError, match=key):
            self.create(**{key: value})

    def test_bad_cases_are_named_and_leave_the_pool_as_it_was(self):
        selector, (slices, probabilities, features, brain) = self.observed(), cohort()["case0"]
        for case, inputs, error, message in [
            ("case0", (slices, probabilities, features, brain), InputError, "already"),
            ("new", (slices[1:], probabilities, features, brain), InputError, "expected slices"),
            ("new", (slices, probabilities, features, brain[:, 1:]), InputError, "expected slices"),
            ("new", ([1] * 8, probabilities, features, brain), InputError, "repeated"),
            ("new", (slices, probabilities.log(), features, brain), CaseRefusedError, "probabilities"),
            ("new", (slices, probabilities * torch.nan, features, brain), CaseRefusedError, "probabilities"),
            ("new", (slices, probabilities, features / 0, brain), CaseRefusedError, "finite"),
        ]:
            with pytest.raises(error, match=f"{case}.*{message}"):
                selector.observe(case, *inputs)
        assert selector.select() == self.select()
