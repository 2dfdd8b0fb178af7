# An overlay on adapt.yaml, for torchrun: each process learns from its own batches, and the gradients are averaged.

trainer#network:
  _target_: custom_components.distributed.replicate
  network: "@network"
