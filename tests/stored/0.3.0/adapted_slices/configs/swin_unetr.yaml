# An overlay on train.yaml: MONAI's SwinUNETR-V2 in place of SFADA-Net.

network_def:
  _target_: monai.networks.nets.SwinUNETR
  spatial_dims: 2
  in_channels: 4
  out_channels: 4
  feature_size: 12
  use_v2: true
size: [96, 96, 1]
model#fixed_size: true  # a larger brain is shrunk to fit
