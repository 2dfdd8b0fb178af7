"""SFADA-Net, a block to a file, and the scan that it runs on."""

from custom_components.networks.axial import AxialInferer
from custom_components.networks.scan import linear_scan
from custom_components.networks.sfada_net import SFADANet

__all__ = ["AxialInferer", "SFADANet", "linear_scan"]
