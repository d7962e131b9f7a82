"""The back end for an older PyTorch, which takes only a whole ProcessGroup from Python."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

from roundel.distributed.communicator import Communicator, Submit
from roundel.distributed.methods import Methods
from roundel.distributed.work import Work


def _with_shorthands(method: Callable[..., Any], make_options: Callable[[], Any], lists: int) -> Any:
    """A ProcessGroup also takes a lone tensor for each of its first `lists` arguments, and no options."""

    @functools.wraps(method)
    def call(self: Methods, *arguments: Any, opts: Any = None, **fields: Any) -> Any:
        given = [[each] if isinstance(each, torch.Tensor) else each for each in arguments[:lists]]
        given += arguments[lists:]
        options = make_options()
        if opts is not None or (given and isinstance(given[-1], type(options))):
            return method(self, *given, *([] if opts is None else [opts]))
        if given and isinstance(given[-1], int):
            fields["root"] = given.pop()
        if given and isinstance(given[-1], c10d.ReduceOp | c10d.ReduceOp.RedOpType):
            fields["op"] = given.pop()
        for name, value in fields.items():
            setattr(options, {"root": "rootRank", "op": "reduceOp"}.get(name, name), value)
        return method(self, *given, options)

    return call


class ProcessGroup(Methods, c10d.ProcessGroup):  # type: ignore[misc]
    allreduce = _with_shorthands(Methods.allreduce, c10d.AllreduceOptions, 1)
    allreduce_coalesced = _with_shorthands(Methods.allreduce_coalesced, c10d.AllreduceCoalescedOptions, 0)
    reduce = _with_shorthands(Methods.reduce, c10d.ReduceOptions, 1)
    broadcast = _with_shorthands(Methods.broadcast, c10d.BroadcastOptions, 1)
    allgather = _with_shorthands(Methods.allgather, c10d.AllgatherOptions, 0)
    allgather_coalesced = _with_shorthands(Methods.allgather_coalesced, c10d.AllgatherOptions, 0)
    _allgather_base = _with_shorthands(Methods.all_gather_single, c10d.AllgatherOptions, 0)
    allgather_into_tensor_coalesced = _with_shorthands(
        Methods.all_gather_single_coalesced, c10d.AllgatherOptions, 0
    )
    reduce_scatter = _with_shorthands(Methods.reduce_scatter, c10d.ReduceScatterOptions, 0)
    _reduce_scatter_base = _with_shorthands(Methods.reduce_scatter_single, c10d.ReduceScatterOptions, 0)
    reduce_scatter_tensor_coalesced = _with_shorthands(
        Methods.reduce_scatter_single_coalesced, c10d.ReduceScatterOptions, 0
    )
    alltoall_base = _with_shorthands(Methods.all_to_all_single, c10d.AllToAllOptions, 0)
    alltoall = _with_shorthands(Methods.alltoall, c10d.AllToAllOptions, 0)
    barrier = _with_shorthands(Methods.barrier, c10d.BarrierOptions, 0)

    def __init__(self, group: Communicator, options: Any) -> None:
        c10d.ProcessGroup.__init__(self, group.rank, group.size)
        self.group = group
        self._name: str = options.group_id
        self._description = ""
        self._store: c10d.Store = options.store

    def _submit(self, opts: Any, outputs: list[Any], submit: Submit, *arguments: Any) -> Work:
        """Its callers wait for the work in any case."""
        return self.group.start(outputs, submit, *arguments)

    # PyTorch would ask the back ends within the group for these, and it has none.

    @property
    def group_name(self) -> Any:
        return self._name

    @property
    def group_desc(self) -> str:
        return self._description

    @property
    def _device_types(self) -> list[torch.device]:
        """None while it is being made, or PyTorch 2.15 would try to attach its flight recorder."""
        is_made = self in torch.distributed.distributed_c10d._world.pg_map
        return [torch.device("cpu"), torch.device("cuda")] if is_made else []

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    def get_group_store(self) -> c10d.Store:
        return self._store

    def _get_backend(self, _device: torch.device) -> Any:
        return self

    supports_coalescing = supports_splitting = False

    def _start_coalescing(self, _device: torch.device) -> None:
        self.start_coalescing()

    def _end_coalescing(self, _device: torch.device) -> Work:
        return self.end_coalescing()


Adapter = ProcessGroup
