"""Gives every rank the parameters and buffers of rank 0, as DistributedDataParallel does."""

import zlib

import torch
from torch import Tensor
from torch.nn import Module

import roundel.torch as hvd

_BYTES_AT_ONCE = 250 << 20


def local_names(module: Module) -> set[str]:
    """Of the parameters and buffers that are meant to differ between the ranks."""
    return set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))


def state(module: Module) -> None:
    local = local_names(module)
    hvd.broadcast_parameters([pair for pair in module.named_parameters() if pair[0] not in local], 0)
    buffers(module)


def buffers(module: Module) -> None:
    """One outside the state dict may be a cache that follows the rank's batch, so its shape must agree."""
    if hvd.size() == 1:
        return
    local = local_names(module)
    saved: list[Tensor | None] = []
    unsaved: list[Tensor | None] = []
    for prefix, owner in module.named_modules():
        for name, buffer in owner._buffers.items():
            if f"{prefix}.{name}".removeprefix(".") not in local:
                (unsaved if name in owner._non_persistent_buffers_set else saved).append(buffer)
    wanted = [each.data for each in (*saved, *_of_one_shape(unsaved)) if each is not None and _is_plain(each)]
    if wanted:
        world = torch.distributed.distributed_c10d._get_default_group()
        with torch.inference_mode():  # Trainer.validate() may have made some in that mode.
            torch._C._distributed_c10d._broadcast_coalesced(world, wanted, _BYTES_AT_ONCE, 0)


def _of_one_shape(tensors: list[Tensor | None]) -> list[Tensor | None]:
    if not tensors:
        return []
    layouts = (None if each is None else (each.shape, each.dtype, _is_plain(each)) for each in tensors)
    own = torch.tensor([zlib.crc32(repr(layout).encode()) for layout in layouts], device="cpu")
    highest, lowest = hvd.allreduce(torch.stack([own, -own]), name="shapes of the buffers", op=hvd.Max)
    return [each for each, agrees in zip(tensors, (highest == -lowest).tolist(), strict=True) if agrees]


def _is_plain(tensor: Tensor) -> bool:
    """A sparse or an expanded one cannot be overwritten in place."""
    return tensor.layout == torch.strided and all(
        stride or size <= 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
