"""Selectors by name."""

import inspect
from typing import Any

from custom_components.errors import check_choice
from custom_components.selection.random import RandomSelector
from custom_components.selection.rugs import RUGSSelector
from custom_components.selection.selector import Selector

SELECTORS: dict[str, type[Selector]] = {"rugs": RUGSSelector, "random": RandomSelector}


def create_selector(method: str = "rugs", seed: int = 0, **options: Any) -> Selector:
    """Build the selector called ``method``. ``options`` are the keywords of :class:`Selector` and of that method."""
    check_choice("method", method, SELECTORS)
    parameters = {**inspect.signature(Selector).parameters, **inspect.signature(SELECTORS[method]).parameters}
    known = [name for name, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD]
    for name in options:
        check_choice(f"an option of {method}", name, known)
    return SELECTORS[method](seed=seed, **options)
