"""The collectives, under the name that Horovod has for this module. All have gradients."""

import functools
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from roundel.common import session
from roundel.common.basics import *  # noqa: F403
from roundel.common.basics import Average, Sum
from roundel.common.collectives import choose_op
from roundel.common.compression import compressed
from roundel.common.gradient_lists import name_of
from roundel.common.process_sets import *  # noqa: F403
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.common.variables import check_whole
from roundel.tensorflow import bridge, marks, slices
from roundel.tensorflow.compression import Compression
from roundel.tensorflow.gradients import differentiable
from roundel.tensorflow.rank_ops import *  # noqa: F403
from roundel.tensorflow.tensors import Tensor, check_sendable, converted, on_device

_plain = tf.autograph.experimental.do_not_convert


def _converted(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each if slices.is_sparse(each) else converted(each) for each in tensors]


def _named(kind: str, tensors: Sequence[Tensor], name: str | None, ignores_scope: bool) -> str | None:
    return bridge.name_for(name, kind, slices.values_of(tensors[0]), ignores_scope)


def _most_elements(tensor: Tensor) -> int:
    """That its allreduce can give."""
    elements = None if slices.is_sparse(tensor) else tensor.shape.num_elements()
    return sys.maxsize if elements is None else int(elements)


def _check_all(tensors: Sequence[Tensor], titles: Iterable[str]) -> None:
    """For what takes several operations, so that none of them is sent if one would be refused."""
    for tensor, title in zip(tensors, titles, strict=False):
        try:
            check_sendable(slices.values_of(tensor))
        except ValueError as error:
            raise tf.errors.InvalidArgumentError(None, None, f"{title}: {error}") from None


def allreduce_named(
    tensors: Sequence[Tensor],
    name: str | None,
    op: int,
    factors: tuple[float, float],
    compression: Any,
    process_set: ProcessSet,
    devices: tuple[str, str],
) -> list[Tensor]:
    """For this package, with a name from bridge.name_for. The factors are those of the dense tensors."""
    dense = [each for each in tensors if not slices.is_sparse(each)]
    sparse = [each for each in tensors if slices.is_sparse(each)]
    if sparse:
        slices.check_op(op)
        _check_all(sparse, itertools.repeat(name or "IndexedSlices"))
    with on_device(devices[0]):
        dense = dense and compressed(
            differentiable.allreduce, compression, dense, name, op, *factors, process_set
        )
    with on_device(devices[1]):
        sparse = sparse and slices.allreduce(sparse, name and f"{name} (slices)", op, process_set)
    rests = (iter(dense), iter(sparse))
    return [next(rests[slices.is_sparse(each)]) for each in tensors]


@_plain
def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
) -> Tensor:
    """Gives postscale x reduce(prescale x tensor). IndexedSlices are gathered, and stay sparse."""
    terms = (compression, choose_op(average, op), prescale_factor, postscale_factor, process_set)
    return grouped_allreduce([tensor], None, device_dense, device_sparse, *terms, ignore_name_scope, name)[0]


@_plain
def _allreduce(
    tensor: Tensor,
    name: str | None = None,
    op: int = Sum,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Private in Horovod, but public programs import it. It is dense, and sums by default."""
    terms = (op, prescale_factor, postscale_factor, name, process_set, ignore_name_scope)
    return allreduce(converted(tensor), None, "", "", Compression.none, *terms)


@_plain
def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    name: str | None = None,
) -> Sequence[Tensor]:
    op, factors = choose_op(average, op), (prescale_factor, postscale_factor)
    if not (inputs := _converted(tensors)):
        return tensors
    if factors != (1, 1) and any(map(slices.is_sparse, inputs)):
        raise NotImplementedError("IndexedSlices take no scale factors; scale their values first")
    name = _named("allreduce", inputs, name, ignore_name_scope)
    devices = (device_dense, device_sparse)
    with bridge.followed_by(functools.partial(marks.count_by_hand, sum(map(_most_elements, inputs)))):
        return allreduce_named(inputs, name, op, factors, compression, process_set, devices)


@_plain
def allgather(
    tensor: Tensor,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    return grouped_allgather([tensor], name, ignore_name_scope, process_set)[0]


@_plain
def grouped_allgather(
    tensors: Sequence[Tensor],
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    if not (inputs := list(map(converted, tensors))):
        return []
    return differentiable.allgather(inputs, _named("allgather", inputs, name, ignore_name_scope), process_set)


@_plain
def broadcast(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    inputs = [converted(tensor)]
    name = _named("broadcast", inputs, name, ignore_name_scope)
    return differentiable.broadcast(inputs, root_rank, name, process_set)[0]


@_plain
def broadcast_(
    variables: Sequence[Any],
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """Assigns the root's values to the variables, and gives them."""
    variables = list(variables)
    check_whole(variables)
    values = list(map(converted, variables))
    if tf.executing_eagerly():  # A session may never run the part of a graph that has such a variable.
        _check_all(values, map(name_of, variables))
    # Apart, or else the int32 would take the others to the host.
    for is_int32 in (False, True):
        group = [index for index, value in enumerate(values) if (value.dtype == tf.int32) == is_int32]
        if not group:
            continue
        inputs = [values[index] for index in group]
        outputs = differentiable.broadcast(inputs, root_rank, bridge.name_for(name, "variables"), process_set)
        for index, output in zip(group, outputs, strict=True):
            assigned = variables[index].assign(output)
            with tf.control_dependencies([] if tf.executing_eagerly() else [assigned]):
                values[index] = tf.identity(output)
    return values


@_plain
def alltoall(
    tensor: Tensor,
    splits: Tensor | None = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor | tuple[Tensor, Tensor]:
    """With `splits`, it also gives how many rows have come from each rank."""
    tensor = converted(tensor)
    name = _named("alltoall", [tensor], name, ignore_name_scope)
    if splits is None:
        return differentiable.alltoall(tensor, None, name, process_set)[0]
    splits = converted(splits)
    if not splits.dtype.is_integer:
        raise tf.errors.InvalidArgumentError(None, None, f"splits must be integers, not {splits.dtype.name}")
    output, received = differentiable.alltoall(tensor, tf.cast(splits, tf.int64), name, process_set)
    return output, tf.cast(received, tf.int32)


def _reducescatter(
    tensors: Sequence[Tensor],
    device: str,
    compression: Any,
    name: str | None,
    ignores: bool,
    op: int,
    *terms: Any,
) -> list[Tensor]:
    if op not in (Average, Sum):
        raise tf.errors.AbortedError(None, None, "reducescatter takes op=Average or op=Sum")
    if not (inputs := list(map(converted, tensors))):
        return []
    name = _named("reducescatter", inputs, name, ignores)
    with on_device(device):
        return compressed(differentiable.reducescatter, compression, inputs, name, op, *terms)


@_plain
def reducescatter(
    tensor: Tensor,
    device_dense: str = "",
    compression: Any = Compression.none,
    op: int = Average,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    terms = (op, prescale_factor, postscale_factor, process_set)
    return _reducescatter([tensor], device_dense, compression, name, ignore_name_scope, *terms)[0]


@_plain
def grouped_reducescatter(
    tensors: Sequence[Tensor],
    device_dense: str = "",
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    terms = (op, prescale_factor, postscale_factor, process_set)
    return _reducescatter(tensors, device_dense, compression, None, False, *terms)


@_plain
def join() -> Tensor:
    """For a rank that has run out of work. Gives the rank that joined last."""
    return bridge.collective(lambda: [session.join()], [], [tf.TensorSpec((), tf.int32)])[0]
