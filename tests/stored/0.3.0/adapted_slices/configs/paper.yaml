# An overlay on train.yaml: the network (24M parameters), input and schedule of the SFADA paper. It needs a GPU.
# An epoch here draws slices_per_case slices from each case.

network_def#width: 48
spacing: [1, 1, null]
size: [224, 224, 1]
max_epochs: 300
batch_size: 2
slices_per_case: 16
learning_rate: 0.01
warm_up: 0
sequence_dropout: 0
num_workers: 8
train#augmentation#transplant: 0
train#augmentation#zoom: 1.4
optimizer:
  _target_: torch.optim.SGD
  params: $@network.parameters()
  lr: "@learning_rate"
  momentum: 0.95
  nesterov: true
  weight_decay: 0.00003
