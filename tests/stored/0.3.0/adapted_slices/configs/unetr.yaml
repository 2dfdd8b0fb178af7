# An overlay on train.yaml: MONAI's UNETR in place of SFADA-Net.

network_def:
  _target_: monai.networks.nets.UNETR
  spatial_dims: 2
  in_channels: 4
  out_channels: 4
  img_size: $@size[:2]
  feature_size: 12
  hidden_size: 96
  mlp_dim: 384
  num_heads: 4
size: [96, 96, 1]
model#fixed_size: true  # a larger brain is shrunk to fit
