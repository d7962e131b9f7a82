"""The collectives, under Horovod's name for this module. They block, so `priority` has no effect."""

from collections.abc import Sequence
from typing import Any

import mxnet as mx

from roundel.common.basics import *  # noqa: F403
from roundel.common.basics import Adasum, Average, Sum
from roundel.common.collectives import choose_op
from roundel.common.process_sets import *  # noqa: F403
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.mxnet import errors
from roundel.mxnet.tensors import Tensor, collectives


@errors.as_mxnets()
def _allreduce(
    tensors: Sequence[Tensor], name: str | None, op: int, *terms: Any, in_place: bool
) -> Sequence[Tensor]:
    if op == Adasum:
        raise AssertionError("there is no Adasum for MXNet; use op=Average or op=Sum")
    if len(tensors) == 0:
        return tensors
    return collectives.allreduce(tensors, name, op, *terms, in_place=in_place, blocks=True).result()


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    op: int | None = None,
) -> Tensor:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _allreduce([tensor], name, *terms, in_place=False)[0]


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    op: int | None = None,
) -> Tensor:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _allreduce([tensor], name, *terms, in_place=True)[0]


def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    op: int | None = None,
) -> Sequence[Tensor]:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _allreduce(tensors, name, *terms, in_place=False)


def grouped_allreduce_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    op: int | None = None,
) -> Sequence[Tensor]:
    terms = (choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return _allreduce(tensors, name, *terms, in_place=True)


def allgather(
    tensor: Tensor, name: str | None = None, priority: int = 0, process_set: ProcessSet = global_process_set
) -> Tensor:
    return grouped_allgather([tensor], name, priority, process_set)[0]


@errors.as_mxnets()
def grouped_allgather(
    tensors: Sequence[Tensor],
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    return collectives.allgather(tensors, name, process_set, blocks=True).result() if tensors else []


@errors.as_mxnets()
def broadcast(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    return collectives.broadcast(tensor, root_rank, name, process_set, in_place=False, blocks=True).result()


@errors.as_mxnets()
def broadcast_(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    return collectives.broadcast(tensor, root_rank, name, process_set, in_place=True, blocks=True).result()


@errors.as_mxnets()
def alltoall(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
) -> Tensor | tuple[Tensor, Tensor]:
    """With `splits`, it also gives how many rows have come from each rank."""
    rows = splits.asnumpy().tolist() if isinstance(splits, mx.nd.NDArray) else splits
    output, received = collectives.alltoall(tensor, rows, name, process_set, blocks=True).result()
    return output if splits is None else (output, mx.nd.array(received, mx.cpu(), "int32"))


def reducescatter(
    tensor: Tensor,
    op: int = Average,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    return grouped_reducescatter(
        [tensor], op, name, priority, process_set, prescale_factor, postscale_factor
    )[0]


@errors.as_mxnets()
def grouped_reducescatter(
    tensors: Sequence[Tensor],
    op: int = Average,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    if op not in (Average, Sum):
        raise AssertionError("reducescatter takes op=Average or op=Sum")
    if len(tensors) == 0:
        return []
    terms = (op, prescale_factor, postscale_factor, process_set)
    return collectives.reducescatter(tensors, name, *terms, blocks=True).result()
