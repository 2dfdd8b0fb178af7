# An overlay on train.yaml: TransAttUnet in place of SFADA-Net.

network_def:
  _target_: custom_components.networks.TransAttUnet
  in_channels: 4
  out_channels: 4
  width: 16  # published: 64
