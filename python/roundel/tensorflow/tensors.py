"""How the library gets at TensorFlow's eager tensors."""

import contextlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from roundel.common import dlpack, session
from roundel.common.collectives import DTYPES, Collectives, View

# Or whatever converts to one. TensorFlow has no types.
Tensor: TypeAlias = Any

_CODES = {tf.as_dtype(name): code for code, name in enumerate(DTYPES)}
_HAVE_EMPTY = (tf.float16, tf.float32, tf.float64, tf.int64)


class _Tensors:
    """The Framework of roundel.common.collectives. A tensor may share its memory, so none works in place."""

    def dense(self, tensor: Tensor) -> Tensor:
        if tensor.dtype not in _CODES:
            raise ValueError(
                f"a tensor of {tensor.dtype.name} cannot be sent; use integers, floats or bool, or "
                "broadcast_object and allgather_object"
            )
        return tensor

    def view(self, dense: Tensor) -> View:
        # TensorFlow waits for the GPU's stream before it gives the capsule, so the default stream will do.
        address, gpu = dlpack.locate(tf.experimental.dlpack.to_dlpack(dense))
        return (address, dense.shape.as_list(), _CODES[dense.dtype], gpu, 0)

    def empty(self, like: Tensor, shape: Sequence[int], stream: int) -> Tensor:
        # In a program of v1 graphs, the library's thread would add to the graph.
        with tf.__internal__.eager_context.eager_mode(), tf.device(like.backing_device):
            if like.dtype in _HAVE_EMPTY and max(shape, default=0) < 2**31:
                return tf.raw_ops.Empty(shape=tf.constant(shape, tf.int32), dtype=like.dtype)
            return tf.raw_ops.Fill(dims=tf.constant(shape, tf.int64), value=tf.zeros((), like.dtype))

    def assign(self, target: Tensor, source: Tensor) -> None:
        raise TypeError("TensorFlow's tensors cannot be written")


session.wait_for_gpus()
collectives: Collectives[Tensor] = Collectives(_Tensors())


def on_device(device: str) -> Any:
    """Horovod's "" leaves the choice to TensorFlow."""
    return tf.device(device) if device else contextlib.nullcontext()
