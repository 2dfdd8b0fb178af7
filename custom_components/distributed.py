"""The processes of a run under ``torchrun``. In a plain run there is one, and nothing here has any effect."""

import atexit
import datetime
import os

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from custom_components.errors import InputError
from custom_components.runtime import channels_last


def join() -> None:
    """Join the processes that ``torchrun`` started. One may wait long for another's share of the cases."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ and not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(backend, timeout=datetime.timedelta(days=1))
        atexit.register(distributed.destroy_process_group)


def rank() -> int:
    return distributed.get_rank() if processes() > 1 else 0


def processes() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def barrier() -> None:
    if processes() > 1:
        distributed.all_reduce(torch.zeros(1))  # on the CPU, whichever device the run uses


def replicate(network: nn.Module) -> nn.Module:
    """Average the gradients over the processes, if there are several. Batch statistics are the first one's."""
    return DistributedDataParallel(channels_last(network), find_unused_parameters=True) if processes() > 1 else network


def replica(network: nn.Module) -> nn.Module:
    """This process's own copy of a network in training."""
    if isinstance(network, DistributedDataParallel):
        return network.module
    if processes() > 1:
        raise InputError("training under torchrun needs the overlay multi_gpu_train.yaml, or multi_gpu_adapt.yaml")
    return network
