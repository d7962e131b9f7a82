"""The sizes at which bench/gpu/torch_beside_ddp.py runs. On the stand-in they only show that it does."""

import stand_in
import torch
from torch_beside_ddp import Shape, commit_beside_copy, step_beside_ddp

import roundel.torch as hvd
from gpu import DEVICE

TINY = Shape(layers=1, width=16, tokens=4, batch=2)


def beside_ddp(shape, steps):
    backend = "gloo" if stand_in.IS_USED else "nccl"
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group(backend, rank=hvd.rank(), world_size=hvd.size())
    if stand_in.IS_USED:
        return step_beside_ddp(TINY, DEVICE, rounds=1, steps=1)
    return step_beside_ddp(shape, DEVICE, rounds=9, steps=steps)


def case_step_of_a_small_model():
    return beside_ddp(Shape(layers=4, width=256), steps=20)


def case_step_of_a_large_model():
    return beside_ddp(Shape(layers=24, width=1024, tokens=1024), steps=2)


def case_commit():
    """10 GB, or on a small GPU as much as fits beside the copy's two buffers."""
    if stand_in.IS_USED:
        return commit_beside_copy(TINY, DEVICE, rounds=1)
    layers = min(17, torch.cuda.mem_get_info(DEVICE)[0] // (6 * 600_000_000))
    return commit_beside_copy(Shape(layers=layers, width=2048), DEVICE, rounds=9)
