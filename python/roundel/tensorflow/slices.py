"""Lists of gradients in which some are IndexedSlices.

A dense_shape is passed on and never read: that of a table which grows may be missing, unknown, or lack the
rows. Slices never come out of a tf.cond, which would compare it with the values' shape.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from roundel.common.basics import Average, Sum
from roundel.common.process_sets import ProcessSet, id_of
from roundel.tensorflow import gradients, rank_ops
from roundel.tensorflow.tensors import Tensor


def is_sparse(tensor: Tensor) -> bool:
    return isinstance(tensor, tf.IndexedSlices)


def values_of(tensor: Tensor) -> Tensor:
    return tensor.values if is_sparse(tensor) else tensor


def take_apart(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Indices become int64, so that they can stay on a GPU, and so that ranks may differ in their type."""
    return [
        part
        for each in tensors
        for part in ((each.values, tf.cast(each.indices, tf.int64)) if is_sparse(each) else (each,))
    ]


def specs_of(tensors: Sequence[Tensor]) -> list[Any]:
    """Of take_apart's parts, with any number of slices."""
    return [
        spec
        for each in tensors
        for spec in (
            (gradients.with_open_rows(each.values), tf.TensorSpec([None], tf.int64))
            if is_sparse(each)
            else (each,)
        )
    ]


def put_together(parts: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    rest = iter(parts)
    return [
        tf.IndexedSlices(next(rest), tf.cast(next(rest), each.indices.dtype), each.dense_shape)
        if is_sparse(each)
        else next(rest)
        for each in like
    ]


def check_op(op: int) -> None:
    if op not in (Average, Sum):
        raise NotImplementedError(
            "IndexedSlices take op=Average or op=Sum; or use tf.convert_to_tensor first"
        )


def allreduce(slices: Sequence[Any], name: str | None, op: int, process_set: ProcessSet) -> list[Any]:
    """Gives every rank's slices, with repeated indices left as they are."""
    gathered = put_together(gradients.differentiable.allgather(take_apart(slices), name, process_set), slices)
    if op == Sum:
        return gathered
    size = rank_ops.size_op(id_of(process_set))
    return [divide(each, size) for each in gathered]


def divide(tensor: Tensor, divisor: Any) -> Tensor:
    """Integers give floats, as with `/`: each rank's share, cut to a whole number, would not add up."""
    if is_sparse(tensor):
        return tf.IndexedSlices(divide(tensor.values, divisor), tensor.indices, tensor.dense_shape)
    if tensor.dtype.is_integer:
        tensor = tf.cast(tensor, tf.float32 if tensor.dtype.size <= 2 else tf.float64)
    return tensor / tf.cast(divisor, tensor.dtype)


def as_dense(slices: Any, variable: Any) -> Tensor:
    shape, rank = tf.TensorShape(variable.shape), slices.values.shape.rank
    if shape.is_fully_defined() and rank in (None, shape.rank):
        return tf.math.unsorted_segment_sum(slices.values, slices.indices, shape[0])
    if slices.dense_shape is None or not slices.dense_shape.shape.is_compatible_with([rank]):
        raise ValueError(
            f"the gradient of {getattr(variable, 'name', 'a variable')} cannot be made dense, since its "
            "number of rows is unknown; use sparse_as_dense=False"
        )
    return tf.convert_to_tensor(slices)
