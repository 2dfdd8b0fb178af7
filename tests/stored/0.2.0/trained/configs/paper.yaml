# An overlay on train.yaml: the network and input of the VISTA paper (19M parameters). It needs a GPU.
# The paper gives no schedule for its source model; this one is ours.

network_def#channels: [32, 64, 128, 256, 512]
network_def#strides: [2, 2, 2, 2]
spacing: null
size: [160, 192, 160]
max_epochs: 300
batch_size: 2
learning_rate: 0.001
sequence_dropout: 0
num_workers: 8
