"""Resampling, simulated shifts and augmentation, on tensors alone."""
