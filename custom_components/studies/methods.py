"""The ``methods`` key of a study."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from custom_components.errors import InputError

Methods = str | Sequence[str] | Mapping[str, Mapping[str, Any] | None]


def expand_methods(methods: Methods) -> dict[str, dict[str, Any]]:
    """The settings of each label. ``method`` defaults to the label, and a ``sweep`` gives a label for each value.

    >>> expand_methods({"rugs": {"sweep": {"budget": [1, 2]}}})
    {'rugs budget=1': {'method': 'rugs', 'budget': 1}, 'rugs budget=2': {'method': 'rugs', 'budget': 2}}
    """
    if not isinstance(methods, Mapping):
        if "{" in str(methods):
            raise InputError(f"methods was read as text, not as a mapping: {methods}; put quotes round keys with a #")
        methods = dict.fromkeys(re.findall(r"[^\s,\[\]'\"]+", str(methods)))
    expanded = {}
    for label, own in methods.items():
        if not isinstance(own, Mapping | None):
            raise InputError(f"the settings of the method {label} are {own!r}; give a mapping, such as {{}}")
        settings = {"method": label, **(own or {})}
        sweep = settings.pop("sweep", {})
        if not isinstance(sweep, Mapping) or not all(isinstance(v, list | tuple) and v for v in sweep.values()):
            raise InputError(
                f"the sweep of {label} is {sweep!r}; give keys with lists, such as {{budget: [0.01, 0.1]}}"
            )
        for values in itertools.product(*sweep.values()):
            point = dict(zip(sweep, values, strict=True))
            names = [f"{key.rpartition('#')[2]}={value}" for key, value in point.items()]
            expanded[" ".join([str(label), *names])] = settings | point
    return expanded
