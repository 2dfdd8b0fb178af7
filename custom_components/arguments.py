"""Settings arrive from a command line, YAML or a web form, often as text. This gives them their declared types."""

import contextlib
import functools
import inspect
import math
import os
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar

from custom_components.errors import InputError

_P = ParamSpec("_P")
_R = TypeVar("_R")
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Range(NamedTuple):
    """The bounds of an ``Annotated`` number, both included."""

    low: float
    high: float = math.inf


Count = Annotated[int, Range(1)]
Natural = Annotated[int, Range(0)]
Weight = Annotated[float, Range(0)]
Fraction = Annotated[float, Range(0, 1)]
Location = str | Path


def checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Convert arguments annotated as flags, numbers or paths, and refuse those that do not fit.

    >>> @checked
    ... def run(steps: Count, gate: bool): return steps, gate
    >>> run("3", gate="false")
    (3, False)
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            known = ", ".join(name for name in signature.parameters if name != "self")
            raise InputError(f"{function.__qualname__.split('.')[0]} {error}; its settings are {known}") from None
        for name, value in bound.arguments.items():
            bound.arguments[name] = _convert(name, value, signature.parameters[name].annotation)
        return function(*bound.args, **bound.kwargs)

    return wrapper


def _convert(name: str, value: Any, annotation: Any) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        if value is None and types.NoneType in parts:
            return None
        if Path in parts:
            return _path(name, value)
        kinds = [part for part in parts if part is not types.NoneType]
        return _convert(name, value, kinds[0]) if len(kinds) == 1 else value
    if origin is Annotated:
        number, (low, high) = _convert(name, value, parts[0]), parts[1]
        if not low <= number <= high:
            expected = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise InputError(f"{name} is {value!r}; it must be {expected}")
        return number
    if origin is Sequence and (not isinstance(value, Sequence) or isinstance(value, str)):
        raise InputError(f"{name} is {value!r}; it must be a list")
    if annotation is bool:
        if str(value).lower() not in _FLAGS:
            raise InputError(f"{name} is {value!r}; it must be true or false")
        return _FLAGS[str(value).lower()]
    if annotation in (int, float):
        with contextlib.suppress(ValueError):
            number = float(str(value))
            if math.isfinite(number) and number == annotation(number):
                return annotation(value if isinstance(value, int) else number)
        raise InputError(f"{name} is {value!r}; it must be a {'whole number' if annotation is int else 'number'}")
    return value


def paths(name: str, value: Any) -> list[Path]:
    """A setting that is nothing, one path or a list of them."""
    if isinstance(value, list | tuple):
        return [_path(name, item) for item in value]
    return [] if value is None else [_path(name, value)]


def _path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise InputError(f"{name} was read as {value!r}, not as a path; start a name like 2024_01 with ./")
    return Path(value).expanduser()
