"""Selectors by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from custom_components.errors import check_choice
from custom_components.selection.coreset import CoresetSelector
from custom_components.selection.random import RandomSelector
from custom_components.selection.rugs import PaperRUGSSelector, RUASelector, RUGSSelector
from custom_components.selection.selector import Selector
from custom_components.selection.stdr import STDRSelector
from custom_components.selection.ugtst import UGTSTSelector
from custom_components.selection.uncertainty import EntropySelector, LeastConfidenceSelector

SELECTORS: dict[str, type[Selector]] = {
    "rugs": RUGSSelector,
    "rugs_paper": PaperRUGSSelector,
    "random": RandomSelector,
    "rua": RUASelector,
    "least_confidence": LeastConfidenceSelector,
    "entropy": EntropySelector,
    "coreset": CoresetSelector,
    "stdr": STDRSelector,
    "ugtst": UGTSTSelector,
}


def create_selector(method: str = "rugs", summaries: Mapping[str, Tensor] | None = None, **options: Any) -> Selector:
    """Build the selector called ``method``. ``options`` are the keywords of :class:`Selector` and of that method.

    ``summaries`` are the model's, and go to the methods that need them.
    """
    check_choice("method", method, SELECTORS)
    if "summaries" in inspect.signature(SELECTORS[method]).parameters:
        options["summaries"] = summaries
    return SELECTORS[method](**options)
