"""The adaptation methods, by name."""

import inspect
from collections.abc import Callable
from typing import Any

from custom_components.errors import check_choice
from custom_components.tta.adapter import Adapter
from custom_components.tta.vista import Vista
from custom_components.tta.vista_paper import VistaPaper

METHODS: dict[str, Callable[..., Adapter]] = {
    "vista": Vista,
    "vista_paper": VistaPaper,
    "none": Adapter,
}


def create_adapter(method: str = "vista", voxel_mm: float | None = None, **settings: Any) -> Adapter:
    """The adapter called ``method``. A setting of None keeps the method's default; an unknown one is an error.

    ``voxel_mm`` describes the model's grid, and goes to the methods that need it.
    """
    check_choice("method", method, METHODS)
    if "voxel_mm" in inspect.signature(METHODS[method]).parameters:
        settings["voxel_mm"] = voxel_mm
    return METHODS[method](**{name: value for name, value in settings.items() if value is not None})
