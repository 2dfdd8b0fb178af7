import pytest

from custom_components.studies.statistics import compare, interval


def test_interval_by_hand():
    assert interval([1, 2, 3]) == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-4)
    assert interval([5]) == (5, None, None)


def test_gains_are_paired_and_seeds_are_not_extra_cases():
    rows = [
        {"method": method, "seed": seed, "case": case, "region": region, "dice": dice + gain, "reliability": dice}
        | {"hd95": 1, "sensitivity": 1, "precision": 1}
        for method, seed, gain in (("none", 0, 0), ("none", 1, 0), ("new", 0, 0.3), ("new", 1, -0.1))
        for case, dice in (("a", 0.2), ("b", 0.4), ("c", 0.6))
        for region in ("ET", "TC", "WT")
    ]
    _, new = compare(rows, {"none": 1, "new": 2})
    assert (new["cases"], new["seeds"], new["reliability_spearman"] > 0.4) == (3, 2, True)
    assert [new[key] for key in ("gain", "gain_low", "gain_high", "worst_gain")] == pytest.approx([0.1, 0.1, 0.1, -0.1])
    assert new["dice_high"] - new["dice"] == pytest.approx(4.3027 * 0.2 / 3**0.5, abs=1e-4)
