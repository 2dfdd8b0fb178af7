"""The dictionary transforms of the bundles, and the way to a network's grid and back."""

from custom_components.transforms.dictionary import (
    LoadCased,
    SimulateSited,
    ToExampled,
    ToMaskd,
    ToNetworkGridd,
    segment,
)
from custom_components.transforms.grid import Grid, Placement

__all__ = [
    "Grid",
    "LoadCased",
    "Placement",
    "SimulateSited",
    "ToExampled",
    "ToMaskd",
    "ToNetworkGridd",
    "segment",
]
