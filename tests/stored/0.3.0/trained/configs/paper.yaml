# An overlay on train.yaml: the network and input of the VISTA paper (19M parameters). It needs a GPU.
# The paper gives no schedule for its source model; this one is ours.

network_def:
  _target_: monai.networks.nets.UNet
  spatial_dims: 3
  in_channels: 4
  out_channels: 3
  channels: [32, 64, 128, 256, 512]
  strides: [2, 2, 2, 2]
  num_res_units: 2
  norm: batch
  act: relu
spacing: null
size: [160, 192, 160]
max_epochs: 300
batch_size: 2
learning_rate: 0.001
warm_up: 0.02
sequence_dropout: 0
num_workers: 8
train#augmentation#transplant: 0.3
train#augmentation#displace: 0
train#augmentation#artefacts: false
train#loss#smooth: 5
train#trainer#max_gradient_norm: null
train#trainer#averaged_batches: 0
