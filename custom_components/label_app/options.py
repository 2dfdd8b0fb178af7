"""Numbers as MONAI Label's clients send them.

Slicer gives what was typed the type of the option's default: 1 may arrive as ``1``, ``1.0`` or ``"1"``, and an empty
field as ``0``, ``0.0`` or ``""``.
"""

from typing import Any

from custom_components.errors import InputError
from custom_components.selection.budget import Budget


def read_budget(value: Any) -> Budget:
    """A whole number is a count, whatever its type. None if the field was left empty.

    >>> [read_budget(value) for value in (1.0, "10", 0.05, "0,05", "5 %", "100%", " All", "", 0.0)]
    [1, 10, 0.05, 0.05, 0.05, 1.0, 'all', None, None]
    """
    text = str(value).strip().lower()
    if text == "all":
        return text
    if text.endswith("%"):
        return float(_number("budget", text[:-1]) or 0) / 100
    return _number("budget", value)


def read_count(name: str, value: Any) -> int | None:
    """None if the field was left empty."""
    number = _number(name, value)
    if isinstance(number, float) or (number or 0) < 0:
        raise InputError(f"{name} is {value!r}; it must be a whole number, or 0 for the default")
    return number


def _number(name: str, value: Any) -> int | float | None:
    text = "" if value is None else str(value).strip()
    try:
        number = float(text.replace(",", ".") if text.startswith(("0,", ",")) else text or 0)
    except ValueError:
        raise InputError(f"{name} is {value!r}, which is not a number") from None
    return (int(number) if number.is_integer() else number) or None
