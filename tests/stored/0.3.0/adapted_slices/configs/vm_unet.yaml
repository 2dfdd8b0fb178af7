# An overlay on train.yaml: VM-UNet in place of SFADA-Net.

network_def:
  _target_: custom_components.networks.VMUNet
  in_channels: 4
  out_channels: 4
  width: 24  # published: 96
  state_size: 4  # published: 16
size: [96, 96, 1]
