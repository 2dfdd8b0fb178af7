# An overlay on train.yaml: MONAI's UNet in place of SFADA-Net.

network_def:
  _target_: monai.networks.nets.UNet
  spatial_dims: 2
  in_channels: 4
  out_channels: 4
  channels: [24, 48, 96, 192, 256]
  strides: [2, 2, 2, 2]
  num_res_units: 2
