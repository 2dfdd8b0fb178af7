"""The coordinates of a line chart; the template draws it as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 470, 10, 220


def line_chart(rows: Sequence[Mapping[str, float]], x: str, y: str) -> dict[str, Any] | None:
    """The points and ticks for the rows that have ``y``; None if there are none."""
    data = np.array([(row[x], row[y]) for row in rows if y in row])
    if not len(data):
        return None
    x_ticks, y_ticks = _ticks(0, data[:, 0].max()), _ticks(data[:, 1].min(), data[:, 1].max())

    def across(values: Any) -> list[float]:
        return np.interp(values, x_ticks[[0, -1]], (_LEFT, _RIGHT)).round(1).tolist()

    def down(values: Any) -> list[float]:
        return np.interp(values, y_ticks[[0, -1]], (_BOTTOM, _TOP)).round(1).tolist()

    return {
        "points": list(zip(across(data[:, 0]), down(data[:, 1]), strict=True)),
        "x_ticks": [(at, f"{tick:g}") for at, tick in zip(across(x_ticks), x_ticks, strict=True)],
        "y_ticks": [(at, f"{tick:g}") for at, tick in zip(down(y_ticks), y_ticks, strict=True)],
    }


def _ticks(low: float, high: float) -> np.ndarray:
    """About five round numbers that enclose the range."""
    rough = (high - low or abs(high) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(low / step)
    return np.arange(first, max(math.ceil(high / step), first + 1) + 1) * step
