"""The 2-D backbones that the SFADA paper compares with and that MONAI lacks."""

from custom_components.networks.comparison.swin_umamba import SwinUMamba
from custom_components.networks.comparison.trans_att_unet import TransAttUnet
from custom_components.networks.comparison.vm_unet import VMUNet

__all__ = ["SwinUMamba", "TransAttUnet", "VMUNet"]
