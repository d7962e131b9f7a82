"""Hands a list of GPU tensors over for an allreduce with one synchronisation.

TensorFlow waits for its stream whenever it gives a tensor's address away. So the tensors of each type are
joined into one, in which the library reduces them, each under its own shape.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from roundel.common.collectives import Collectives, View
from roundel.common.process_sets import ProcessSet
from roundel.tensorflow.tensors import TENSORS, Tensor

# A slice that begins and ends at multiples of this is no copy.
_ALIGNMENT = 64


class _Part(NamedTuple):
    whole: Tensor
    first: int
    view: View

    def tensor(self) -> Tensor:
        shape = self.view[1]
        flat = tf.raw_ops.Slice(
            input=self.whole, begin=_on_host([self.first]), size=_on_host([math.prod(shape)])
        )
        return tf.raw_ops.Reshape(tensor=flat, shape=_on_host(shape))


class _Parts:
    """The Framework of roundel.common.collectives, for operations in place."""

    def dense(self, tensor: _Part) -> _Part:
        return tensor

    def view(self, dense: _Part) -> View:
        return dense.view

    def empty(self, like: _Part, shape: Sequence[int], stream: int) -> _Part:
        raise TypeError("a part has no output but itself")

    def assign(self, target: _Part, source: _Part) -> None:
        raise TypeError("a part is dense")


_collectives = Collectives(_Parts())


def allreduce(
    tensors: Sequence[Tensor],
    name: str | None,
    op: int,
    prescale: float,
    postscale: float,
    process_set: ProcessSet,
) -> list[Tensor]:
    """Of eager tensors on one device."""
    by_type: dict[object, list[int]] = defaultdict(list)
    for index in sorted(range(len(tensors)), key=lambda index: _is_ragged(tensors[index])):
        by_type[TENSORS.dense(tensors[index]).dtype].append(index)
    parts: dict[int, _Part] = {}
    with tf.device(tensors[0].backing_device):
        for indices in by_type.values():
            parts.update(zip(indices, _pack([tensors[index] for index in indices]), strict=True))
        ordered = [parts[index] for index in range(len(tensors))]
        _collectives.allreduce(
            ordered, name, op, prescale, postscale, process_set, in_place=True, blocks=True
        )
        return [part.tensor() for part in ordered]


def _pack(tensors: Sequence[Tensor]) -> list[_Part]:
    flat = _on_host([-1])
    # With one more element, the result is never an input's own memory.
    pieces = [
        *(tf.raw_ops.Reshape(tensor=each, shape=flat) for each in tensors),
        tf.zeros([1], tensors[0].dtype),
    ]
    whole = tf.concat(pieces, 0)
    address, _, dtype, gpu, stream = TENSORS.view(whole)
    parts, first = [], 0
    for each in tensors:
        shape = each.shape.as_list()
        parts.append(_Part(whole, first, (address + first * each.dtype.size, shape, dtype, gpu, stream)))
        first += math.prod(shape)
    return parts


def _is_ragged(tensor: Tensor) -> bool:
    return bool(tensor.shape.num_elements() * tensor.dtype.size % _ALIGNMENT)


def _on_host(numbers: Sequence[int]) -> Tensor:
    """Shapes are read on the host, and one on the GPU would be fetched with a synchronisation."""
    with tf.device("CPU:0"):
        return tf.constant(numbers, tf.int64)
