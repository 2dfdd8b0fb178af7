"""What a budget comes to."""

from custom_components.errors import InputError

Budget = float | int | str | None
#: A budget of None asks for one slice from each of at most this many cases.
CASES_PER_ROUND = 24


def budget_count(budget: Budget, pool_size: int, cases: int = CASES_PER_ROUND) -> int:
    """How many slices a budget asks for: a fraction of the pool (rounded, at least one), a count, or ``"all"``.

    The type decides: ``1`` is one slice and ``1.0`` is the whole pool. None asks for one from each of ``cases``.
    """
    if budget is None:
        return min(cases, CASES_PER_ROUND)
    if budget == "all":
        return pool_size
    if isinstance(budget, float) and 0 < budget <= 1:
        return max(1, round(budget * pool_size))
    if isinstance(budget, int) and not isinstance(budget, bool) and budget >= 1:
        return budget
    raise InputError(f"budget is {budget!r}; give a fraction such as 0.05, a count of slices such as 20, or 'all'")
