"""The source-free and semi-supervised methods that the SFADA paper compares with."""

from custom_components.training.comparison.abd import ABD
from custom_components.training.comparison.dpl import DPL
from custom_components.training.comparison.upl import UPL
from custom_components.training.comparison.urpc import URPC

__all__ = ["ABD", "DPL", "UPL", "URPC"]
