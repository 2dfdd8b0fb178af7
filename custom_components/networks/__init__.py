"""SFADA-Net, a block to a file, the scan that it runs on, and ways of running other networks."""

from custom_components.networks.axial import AxialInferer
from custom_components.networks.comparison import SwinUMamba, TransAttUnet, VMUNet
from custom_components.networks.scan import linear_scan
from custom_components.networks.sfada_net import SFADANet
from custom_components.networks.wrapped import WrappedNetwork

__all__ = ["AxialInferer", "SFADANet", "SwinUMamba", "TransAttUnet", "VMUNet", "WrappedNetwork", "linear_scan"]
