# An overlay on train.yaml, for torchrun: each process learns from its own batches, and the gradients are averaged.

train#trainer#network:
  _target_: custom_components.distributed.replicate
  network: "@network"
