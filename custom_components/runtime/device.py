"""The device that a run uses, and the way to it."""

import os

import torch

from custom_components.errors import InputError


def pick_device(device: str | torch.device = "auto") -> torch.device:
    """``auto`` is this process's CUDA GPU, or else the CPU. A named device must work.

    Apple's ``mps`` is used only when named: it has no float64, and its 3-D operations vary with torch and macOS.
    """
    if device in ("auto", "cuda") and torch.cuda.is_available():
        if (index := int(os.environ.get("LOCAL_RANK", 0))) >= torch.cuda.device_count():
            raise InputError("there are more processes than GPUs; start fewer, or set device to cpu")
        torch.cuda.set_device(index)
        return torch.device("cuda", index)
    device = "cpu" if device == "auto" else device
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device {device!r} cannot be used; choose auto, cpu or an existing cuda:N") from error


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a CPU tensor to ``device`` without waiting for the work that is queued there."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=device.type != "mps")
