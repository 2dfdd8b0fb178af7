"""Undoing what Fire does to names. It reads each value as Python, so ``res #2`` is ``res`` and ``2024_01`` a number."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from fire.parser import DefaultParseValue

from custom_components.models.configs import PLACES
from custom_components.workflows.stages import literal_path

#: The keys whose values name files or cases.
NAMES = (*PLACES, "bundle_root", "accept_cases", "bundle", "name")


def read_name(text: str) -> Any:
    """The text itself, unless it is None, quoted or a list in brackets."""
    return DefaultParseValue(text) if text == "None" or text.startswith(("[", "'", '"')) else text


def as_typed(config: Mapping[str, Any], argv: Sequence[str]) -> dict[str, Any]:
    """``config`` with each name that came from ``argv`` as ``read_name`` reads it.

    >>> as_typed({"output_dir": 202401, "seed": 1}, ["run", "--output_dir", "2024_01", "--seed=1"])
    {'output_dir': '2024_01', 'seed': 1}
    """
    typed = dict(config)
    for word, following in itertools.pairwise([*argv, ""]):
        flag, equals, text = word.partition("=")
        key, text = flag.lstrip("-").replace("-", "_"), text if equals else following
        if flag.startswith("-") and key in NAMES and key in config and DefaultParseValue(text) == config[key]:
            typed[key] = literal_path(read_name(text)) if key in PLACES else read_name(text)
    return typed
