# An overlay on train.yaml, for a CPU: a sixth of the voxels, smaller batches and fewer epochs.

spacing: [2, 2, 2]
size: [80, 96, 80]
max_epochs: 150
batch_size: 2
warm_up: 0.02
train#augmentation#patch: 96  # a fine-tuned model keeps its own grid; at 1 mm it learns from boxes of this side
