"""Choosing the slices that are worth annotating. It takes tensors and knows nothing of files."""

from custom_components.selection.random import RandomSelector
from custom_components.selection.registry import SELECTORS, create_selector
from custom_components.selection.rua import RUA, RegionMap
from custom_components.selection.rugs import RUGSSelector
from custom_components.selection.selector import Choice, Selector, Summary

__all__ = [
    "RUA",
    "SELECTORS",
    "Choice",
    "RUGSSelector",
    "RandomSelector",
    "RegionMap",
    "Selector",
    "Summary",
    "create_selector",
]
