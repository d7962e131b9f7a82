"""The collectives on tensors, under the name that Horovod has for this module.

A trailing _ means in place. The _async forms give a handle for poll() and synchronize(). The blocking forms
that are not in place have gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from roundel.common import session
from roundel.common.basics import *  # noqa: F403
from roundel.common.basics import Average, Sum
from roundel.common.collectives import Handles, Pending, choose_op
from roundel.common.compression import compressed
from roundel.common.exceptions import HorovodInternalError as HorovodInternalError
from roundel.common.exceptions import UsageError
from roundel.common.process_sets import *  # noqa: F403
from roundel.common.process_sets import ProcessSet, global_process_set, id_of
from roundel.torch import sparse
from roundel.torch.compression import Compression
from roundel.torch.gradients import differentiable
from roundel.torch.tensors import collectives

_handles = Handles()
poll = _handles.poll
synchronize = _handles.synchronize


def _only(pending: Pending[list[Tensor]]) -> int:
    return _handles.add(pending.then(lambda outputs: outputs[0]))


def _scattering(op: int) -> int:
    if op not in (Average, Sum):
        raise UsageError("reducescatter takes op=Average or op=Sum")
    return op


def _rows(splits: Tensor | Sequence[int] | None) -> list[int] | None:
    return None if splits is None else torch.atleast_1d(torch.as_tensor(splits)).tolist()


def _like_splits(received: list[int], splits: object) -> Tensor:
    return torch.tensor(
        received, dtype=torch.int32, device=splits.device if isinstance(splits, Tensor) else "cpu"
    )


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Gives postscale x reduce(prescale x tensor), with the same bits on every rank."""
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return compressed(differentiable.allreduce, compression, [tensor], name, *terms)[0]


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return collectives.allreduce([tensor], name, *terms, in_place=True, blocks=True).result()[0]


def allreduce_async(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _only(collectives.allreduce([tensor], name, *terms, in_place=False, blocks=False))


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _only(collectives.allreduce([tensor], name, *terms, in_place=True, blocks=False))


def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return compressed(differentiable.allreduce, compression, tensors, name, *terms)


def grouped_allreduce_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return collectives.allreduce(tensors, name, *terms, in_place=True, blocks=True).result()


def grouped_allreduce_async(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _handles.add(collectives.allreduce(tensors, name, *terms, in_place=False, blocks=False))


def grouped_allreduce_async_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _handles.add(collectives.allreduce(tensors, name, *terms, in_place=True, blocks=False))


def sparse_allreduce_async(
    tensor: Tensor, name: str | None, op: int, process_set: ProcessSet = global_process_set
) -> Callable[[], Tensor]:
    """Gives a function that waits, and gives all ranks' entries in one tensor, not coalesced."""
    return sparse.start_allreduce(collectives, tensor, name, op, process_set).result


def allgather(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """Joins the ranks' rows, of which each may bring any number."""
    return differentiable.allgather([tensor], name, process_set)[0]


def allgather_async(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return _only(collectives.allgather([tensor], name, process_set, blocks=False))


def grouped_allgather(
    tensors: Sequence[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Tensor]:
    return differentiable.allgather(tensors, name, process_set)


def grouped_allgather_async(
    tensors: Sequence[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return _handles.add(collectives.allgather(tensors, name, process_set, blocks=False))


def broadcast(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """`root_rank` is a rank of the job, also with a process set."""
    return differentiable.broadcast([tensor], root_rank, name, process_set)[0]


def broadcast_(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    return collectives.broadcast(tensor, root_rank, name, process_set, in_place=True, blocks=True).result()


def broadcast_async(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return _handles.add(
        collectives.broadcast(tensor, root_rank, name, process_set, in_place=False, blocks=False)
    )


def broadcast_async_(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return _handles.add(
        collectives.broadcast(tensor, root_rank, name, process_set, in_place=True, blocks=False)
    )


def alltoall(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Sends each rank consecutive rows. With `splits`, it also gives how many have come from each."""
    output, received = differentiable.alltoall(tensor, _rows(splits), name, process_set)
    return output if splits is None else (output, _like_splits(received, splits))


def alltoall_async(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    pending = collectives.alltoall(tensor, _rows(splits), name, process_set, blocks=False)
    return _handles.add(pending.then(lambda result: (result[0], _like_splits(result[1], splits))))


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """Reduces, and gives each rank its block of the rows."""
    terms = (_scattering(op), prescale_factor, postscale_factor, process_set)
    return compressed(differentiable.reducescatter, compression, [tensor], name, *terms)[0]


def reducescatter_async(
    tensor: Tensor,
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    terms = (_scattering(op), prescale_factor, postscale_factor, process_set)
    return _only(collectives.reducescatter([tensor], name, *terms, blocks=False))


def grouped_reducescatter(
    tensors: Sequence[Tensor],
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    terms = (_scattering(op), prescale_factor, postscale_factor, process_set)
    return compressed(differentiable.reducescatter, compression, tensors, name, *terms)


def grouped_reducescatter_async(
    tensors: Sequence[Tensor],
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    terms = (_scattering(op), prescale_factor, postscale_factor, process_set)
    return _handles.add(collectives.reducescatter(tensors, name, *terms, blocks=False))


def barrier(process_set: ProcessSet = global_process_set) -> None:
    session.for_operation().barrier(id_of(process_set))


def join(device: int = -1) -> int:
    """For a rank that has run out of work. Gives the rank that joined last. `device` is not needed."""
    return session.join()
