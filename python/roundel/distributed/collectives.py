"""PyTorch's operations in the library's terms. Each is a Submit of communicator.py. Roots and peers are ranks
of the group."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from roundel import _native
from roundel.common.collectives import View
from roundel.distributed.communicator import Communicator
from roundel.distributed.views import Views

Started: TypeAlias = Iterator[_native.Request | None]
Tensors: TypeAlias = Sequence[Tensor]

_SUM = 1
# As roundel_reduce_op.
_OPERATORS = {
    int(getattr(ReduceOp, name)): code
    for name, code in {
        "AVG": 0,
        "SUM": _SUM,
        "MIN": 3,
        "MAX": 4,
        "PRODUCT": 5,
        "BAND": 6,
        "BOR": 7,
        "BXOR": 8,
    }.items()
}


def _terms(op: Any) -> tuple[int, float]:
    """The operator and the prescale."""
    code = _OPERATORS.get(int(op.op))
    if code is not None:
        return code, 1.0
    if op.op.name != "PREMUL_SUM":
        raise ValueError(f"there is no reduction {op.op}; use one such as ReduceOp.SUM")
    return _SUM, float(op.__getstate__()[1])


def _job_rank(group: Communicator, rank: int) -> int:
    if not 0 <= rank < group.size:
        raise ValueError(f"invalid rank {rank}: the group has {group.size} ranks")
    return group.ranks[rank]


def _one_each(group: Communicator, tensors: Tensors) -> Tensors:
    if len(tensors) != group.size:
        raise ValueError(f"the list has {len(tensors)} tensors; give one for each of the {group.size} ranks")
    return tensors


def _is_even(tensors: Tensors) -> bool:
    return len({tensor.numel() for tensor in tensors}) == 1


def _equal_blocks(group: Communicator, tensors: Tensors) -> Tensors:
    if not _is_even(_one_each(group, tensors)):
        raise ValueError(f"the list's tensors must be of one size, not {[each.numel() for each in tensors]}")
    return tensors


def _overlap(first: Tensor, second: Tensor) -> bool:
    """Gloo allows any overlap, since it copies the input first."""
    return -first.nbytes < first.data_ptr() - second.data_ptr() < second.nbytes


def _is_misplaced(block: Tensor, whole: Tensor, rank: int) -> bool:
    return _overlap(block, whole) and block.data_ptr() != whole.data_ptr() + rank * block.nbytes


def allreduce(group: Communicator, views: Views, kept: object, tensors: Tensors, op: Any) -> Started:
    code, factor = _terms(op)
    for tensor in tensors:
        view = views.of(tensor, is_written=True, is_reduced=True)
        yield group.native.allreduce(view, view, code, factor, kept)


def reduce(group: Communicator, views: Views, kept: object, tensor: Tensor, root: int, op: Any) -> Started:
    view = views.of(tensor, is_written=root == group.rank, is_reduced=True)
    yield group.native.reduce(view, view, _job_rank(group, root), *_terms(op), kept)


def broadcast(group: Communicator, views: Views, kept: object, tensor: Tensor, root: int) -> Started:
    view = views.of(tensor, is_written=root != group.rank)
    yield group.native.broadcast(view, view, _job_rank(group, root), kept)


def allgather(group: Communicator, views: Views, kept: object, outputs: Tensors, inputs: Tensors) -> Started:
    for output, tensor in zip(outputs, inputs, strict=True):
        own = views.of(tensor, is_copied=_is_misplaced(tensor, output, group.rank))
        yield group.native.allgather(own, views.of(output, is_written=True), kept)


def allgather_list(
    group: Communicator, views: Views, kept: object, lists: Sequence[Tensors], inputs: Tensors
) -> Started:
    for outputs, tensor in zip(lists, inputs, strict=True):
        own = views.of(tensor)
        if _is_even(_one_each(group, outputs)):
            yield group.native.allgather(own, views.to_split(outputs), kept)
            continue
        for rank, output in zip(group.ranks, outputs, strict=True):
            view = views.of(output, is_written=True)
            yield group.native.broadcast(own if rank == group.ranks[group.rank] else view, view, rank, kept)


def gather(
    group: Communicator, views: Views, kept: object, output: Any, tensor: Tensor, root: int
) -> Started:
    """The root's `output` is a list, or one tensor for all."""
    whole: View | None = None
    if root == group.rank:
        is_list = not isinstance(output, Tensor)
        whole = views.to_split(_equal_blocks(group, output)) if is_list else views.of(output, is_written=True)
    yield group.native.gather(views.of(tensor), whole, _job_rank(group, root), kept)


def scatter(
    group: Communicator, views: Views, kept: object, output: Tensor, inputs: Tensors, root: int
) -> Started:
    whole = views.joined(_equal_blocks(group, inputs)) if root == group.rank else None
    yield group.native.scatter(whole, views.of(output, is_written=True), _job_rank(group, root), kept)


def _require_even_share(group: Communicator, output: Tensor, count: int) -> None:
    if count != output.numel() * group.size:
        raise ValueError(
            f"the input has {count} elements, but must have {group.size} times the output's {output.numel()}"
        )


def reduce_scatter(
    group: Communicator, views: Views, kept: object, outputs: Tensors, inputs: Tensors, op: Any
) -> Started:
    for output, tensor in zip(outputs, inputs, strict=True):
        _require_even_share(group, output, tensor.numel())
        whole = views.of(tensor, is_reduced=True, is_copied=_is_misplaced(output, tensor, group.rank))
        yield group.native.reducescatter(whole, views.of(output, is_written=True), *_terms(op), kept)


def reduce_scatter_list(
    group: Communicator, views: Views, kept: object, outputs: Tensors, lists: Sequence[Tensors], op: Any
) -> Started:
    for output, inputs in zip(outputs, lists, strict=True):
        own = views.of(output, is_written=True)
        if _is_even(_one_each(group, inputs)):
            yield group.native.reducescatter(views.joined(inputs, is_reduced=True), own, *_terms(op), kept)
            continue
        for rank, tensor in zip(group.ranks, inputs, strict=True):
            yield group.native.reduce(views.of(tensor, is_reduced=True), own, rank, *_terms(op), kept)


def _in_elements(group: Communicator, tensor: Tensor, view: View, rows: Sequence[int]) -> list[int]:
    total = len(tensor)
    if not rows and total % group.size == 0:
        rows = [total // group.size] * group.size
    if len(rows) != group.size or sum(rows) != total:
        raise ValueError(f"the splits {list(rows)} do not share {total} rows among {group.size} ranks")
    return [count * math.prod(view[1]) // max(total, 1) for count in rows]


def alltoall(
    group: Communicator,
    views: Views,
    kept: object,
    output: Tensor,
    tensor: Tensor,
    received_rows: Sequence[int],
    sent_rows: Sequence[int],
) -> Started:
    source = views.of(tensor, is_copied=_overlap(tensor, output))
    target = views.of(output, is_written=True)
    sent = _in_elements(group, tensor, source, sent_rows)
    yield group.native.alltoall(
        source, sent, target, _in_elements(group, output, target, received_rows), kept
    )


def alltoall_list(
    group: Communicator, views: Views, kept: object, outputs: Tensors, inputs: Tensors
) -> Started:
    source, target = views.joined(_one_each(group, inputs)), views.to_split(_one_each(group, outputs))
    sent = _in_elements(group, views.kept[-2], source, [each.numel() for each in inputs])
    received = _in_elements(group, views.kept[-1], target, [each.numel() for each in outputs])
    yield group.native.alltoall(source, sent, target, received, kept)


def barrier(group: Communicator, _views: Views, kept: object, timeout_ms: int | None) -> Started:
    # As with NCCL, programs expect the GPU to have caught up afterwards.
    if group.gpu >= 0 and kept is None:
        group.context.synchronize()
        torch.cuda.current_stream(group.gpu).synchronize()
    yield group.native.barrier(timeout_ms, kept)


def send(
    group: Communicator,
    views: Views,
    kept: object,
    tensor: Tensor,
    peer: int,
    tag: int,
    timeout_ms: int | None,
) -> Started:
    yield group.native.send(views.of(tensor), _job_rank(group, peer), tag, timeout_ms, kept)


def recv(
    group: Communicator,
    views: Views,
    kept: object,
    tensor: Tensor,
    peer: int | None,
    tag: int,
    timeout_ms: int | None,
) -> Started:
    source = -1 if peer is None else _job_rank(group, peer)
    yield group.native.recv(views.of(tensor, is_written=True), source, tag, timeout_ms, kept)


def allreduce_sparse(group: Communicator, _views: Views, _kept: object, tensor: Tensor, op: Any) -> Started:
    """It gathers every rank's entries, which takes their numbers first. So it blocks, and yields nothing."""
    if op.op != ReduceOp.SUM:
        raise ValueError("a sparse tensor can only be summed; use ReduceOp.SUM")
    own = tensor.detach().coalesce()
    counts = torch.empty(group.size, dtype=torch.int64, device="cpu")
    group.run(allgather, [counts], [torch.tensor([own._nnz()], device="cpu")])
    rows = counts.tolist()
    indices = own.indices().new_empty((sum(rows), own.sparse_dim()))
    values = own.values().new_empty((sum(rows), *own.values().shape[1:]))
    group.run(allgather_list, [indices.split(rows), values.split(rows)], [own.indices().t(), own.values()])
    with torch.no_grad():
        tensor.copy_(
            torch.sparse_coo_tensor(indices.t(), values, own.shape, check_invariants=True).coalesce()
        )
    yield from ()
