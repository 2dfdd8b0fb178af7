"""The adaptation methods, by name."""

import inspect
from collections.abc import Callable
from typing import Any

from custom_components.errors import check_choice
from custom_components.tta.adapter import Adapter, Summaries
from custom_components.tta.comparison import COME, EATA, PASS, VPTTA, CaseNorm, MemBN, SmaRT, Tent, TestFit
from custom_components.tta.vista import Vista
from custom_components.tta.vista_paper import VistaPaper

METHODS: dict[str, Callable[..., Adapter]] = {
    "vista": Vista,
    "vista_paper": VistaPaper,
    "none": Adapter,
    "norm": CaseNorm,
    "tent": Tent,
    "eata": EATA,
    "come": COME,
    "vptta": VPTTA,
    "pass": PASS,
    "testfit": TestFit,
    "membn": MemBN,
    "smart": SmaRT,
}


def create_adapter(
    method: str = "vista", voxel_mm: float | None = None, summaries: Summaries | None = None, **settings: Any
) -> Adapter:
    """The adapter called ``method``. A setting of None keeps the method's default; an unknown one is an error.

    ``voxel_mm`` and ``summaries`` are the model's, and go to the methods that need them.
    """
    check_choice("method", method, METHODS)
    wanted = inspect.signature(METHODS[method]).parameters
    settings |= {name: fact for name, fact in (("voxel_mm", voxel_mm), ("summaries", summaries)) if name in wanted}
    return METHODS[method](**{name: value for name, value in settings.items() if value is not None})
