"""Checks of the selectors' numeric settings, and what a budget comes to."""

import math

from custom_components.errors import InputError

Budget = float | int | str


def check_number(key: str, value: object, low: float, high: float = math.inf, whole: bool = False) -> None:
    """Refuse a ``value`` of the setting ``key`` that is not a finite number from ``low`` to ``high``."""
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):  # type: ignore[arg-type, operator]
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{key} is {value!r}; give a {'whole ' if whole else ''}number {bounds}")


def budget_count(budget: Budget, pool_size: int) -> int:
    """How many slices a budget asks for: a fraction of the pool (rounded, at least one), a count, or ``"all"``.

    The type decides: ``1`` is one slice and ``1.0`` is the whole pool.
    """
    if budget == "all":
        return pool_size
    if isinstance(budget, float) and 0 < budget <= 1:
        return max(1, round(budget * pool_size))
    if isinstance(budget, int) and not isinstance(budget, bool) and budget >= 1:
        return budget
    raise InputError(f"budget is {budget!r}; give a fraction such as 0.05, a count of slices such as 20, or 'all'")
