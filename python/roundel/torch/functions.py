"""Giving every rank the root's model, optimizer or object."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from roundel.common import basics
from roundel.common.objects import allgather_object, broadcast_object, dump_metadata, load_metadata
from roundel.common.process_sets import global_process_set
from roundel.common.shards import refuse_shard
from roundel.torch.optimizer import parameters_of
from roundel.torch.tensors import TENSORS, collectives, movable

__all__ = ["allgather_object", "broadcast_object", "broadcast_optimizer_state", "broadcast_parameters"]


def _spread(tensors: Iterable[tuple[str, Tensor]], root_rank: int) -> None:
    tensors = list(tensors)
    for name, tensor in tensors:
        refuse_shard(tensor, name)
    pending = [
        collectives.broadcast(movable(each), root_rank, name, global_process_set, in_place=True, blocks=False)
        for name, each in tensors
    ]
    for each in pending:
        each.result()


def broadcast_parameters(
    params: Mapping[str, Any] | Iterable[Tensor | tuple[str, Tensor]], root_rank: int
) -> None:
    """In place. Takes `model.state_dict()`, `model.named_parameters()` or `model.parameters()`."""
    if isinstance(params, Tensor | torch.nn.Module | str) or not isinstance(params, Iterable):
        raise ValueError(
            "broadcast_parameters takes model.state_dict() or a list of tensors, not a "
            f"{type(params).__name__}"
        )
    items = params.items() if isinstance(params, Mapping) else params
    tensors = {}
    for index, item in enumerate(items):
        name, value = item if isinstance(item, tuple) else (f"#{index}", item)
        # A module's extra state may be anything.
        if isinstance(value, Tensor) or not isinstance(params, Mapping):
            key = f"parameter {name}"
            tensors[f"{key} #{index}" if key in tensors else key] = value
    _spread(tensors.items(), root_rank)


def broadcast_optimizer_state(
    optimizer: torch.optim.Optimizer, root_rank: int, model: torch.nn.Module | None = None
) -> None:
    """The root's state and options. The others need have no state yet. `model` is not needed."""
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError("the state of LBFGS cannot be broadcast; make it anew on every rank")
    for parameter in parameters_of(optimizer):
        refuse_shard(parameter, "the optimizer")
    is_root = basics.rank() == root_rank
    tensors: list[Tensor] = []
    TENSORS.note_gpu_of(parameters_of(optimizer))

    def stand_in(value: Any) -> tuple[Any, ...] | None:
        if (parts := TENSORS.split(value)) is None:
            return None
        tensors.append(parts[0])
        _, shape, dtype, gpu, _ = TENSORS.view(parts[0])
        return tuple(shape), dtype, gpu >= 0, parts[1]

    def make(description: tuple[Any, ...]) -> Tensor:
        shape, dtype, on_gpu, way_back = description
        tensors.append(TENSORS.make(shape, dtype, on_gpu))
        return TENSORS.rebuild(tensors[-1], way_back)

    metadata = broadcast_object(
        dump_metadata(optimizer.state_dict(), "the optimizer", stand_in) if is_root else None, root_rank
    )
    state = None if is_root else load_metadata(metadata, make)
    _spread(((f"optimizer state {index}", tensor) for index, tensor in enumerate(tensors)), root_rank)
    if state is not None:
        optimizer.load_state_dict(state)
