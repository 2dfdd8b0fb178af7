"""To the network's grid and back; site shifts; augmentation."""

from custom_components.transforms.dictionary import (
    LoadCased,
    SimulateSited,
    ToExampled,
    ToMaskd,
    ToNetworkGridd,
    segment,
)
from custom_components.transforms.grid import Grid, Placement
from custom_components.transforms.shifts import SITES, SiteShift

__all__ = [
    "SITES",
    "Grid",
    "LoadCased",
    "Placement",
    "SimulateSited",
    "SiteShift",
    "ToExampled",
    "ToMaskd",
    "ToNetworkGridd",
    "segment",
]
