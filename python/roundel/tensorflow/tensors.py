"""How the library gets at TensorFlow's eager tensors."""

import contextlib
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import tensorflow as tf

from roundel import _native
from roundel.common import dlpack, other_launchers
from roundel.common.collectives import DTYPES, Collectives, View

# Or whatever converts to one. TensorFlow has no types.
Tensor: TypeAlias = Any

# TensorFlow gives the address of no float8 tensor.
_CODES = {tf.as_dtype(name): code for code, name in enumerate(DTYPES) if "float8" not in name}
_HAVE_EMPTY = (tf.float16, tf.float32, tf.float64, tf.int64)
# No kernel makes these in a GPU's memory.
_STAY_ON_HOST = (tf.int32, tf.uint32, tf.uint64)


def converted(value: Any) -> Tensor:
    try:
        return tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        if not isinstance(value, tf.__internal__.CompositeTensor) or isinstance(value, tf.IndexedSlices):
            raise
        raise type(error)(
            f"a {type(value).__name__} cannot be sent; make it dense, or send the tensors that it consists "
            "of, or use broadcast_object and allgather_object"
        ) from None


def check_sendable(tensor: Tensor) -> None:
    if tensor.dtype.base_dtype not in _CODES:
        raise ValueError(
            f"a tensor of {tensor.dtype.name} cannot be sent; cast it to an ordinary type of number, or use "
            "broadcast_object and allgather_object"
        )
    if "CUSTOM:" in tensor.device:
        raise ValueError("a DTensor cannot be sent; send the components that dtensor.unpack gives")


def is_on_gpu(tensor: Tensor) -> bool:
    """Whether the library gets it there."""
    return "GPU:" in tensor.backing_device and tensor.dtype not in _STAY_ON_HOST


@functools.cache
def _gpu_number(device: str) -> int:
    """TensorFlow counts only its visible GPUs, and CUDA all. An empty tensor would have no address to ask."""
    _offer_nccl_of_wheel()
    with tf.__internal__.eager_context.eager_mode(), tf.device(device):
        probe = tf.raw_ops.Empty(shape=[1], dtype=tf.float32)
    return _native.gpu_of(dlpack.locate(tf.experimental.dlpack.to_dlpack(probe))[0])


def _offer_nccl_of_wheel() -> None:
    """`tensorflow[and-cuda]` brings one off the loader's path, and loads it only for its own collectives."""
    for folder in sys.path:
        library = Path(folder, "nvidia/nccl/lib/libnccl.so.2")
        if not os.environ.get("ROUNDEL_NCCL_LIBRARY") and library.exists():
            os.environ["ROUNDEL_NCCL_LIBRARY"] = str(library.absolute())


class _Tensors:
    """The Framework of roundel.common.collectives. A tensor may share its memory, so none works in place."""

    def dense(self, tensor: Tensor) -> Tensor:
        check_sendable(tensor)
        if tensor.dtype in _STAY_ON_HOST and "GPU:" in tensor.backing_device:
            with tf.device("CPU:0"):
                return tf.identity(tensor)
        return tensor

    def view(self, dense: Tensor) -> View:
        # TensorFlow waits for the GPU's stream before it gives the capsule, so the default stream will do.
        address, on_gpu = dlpack.locate(tf.experimental.dlpack.to_dlpack(dense))
        gpu = _gpu_number(dense.backing_device) if on_gpu else -1
        return (address, dense.shape.as_list(), _CODES[dense.dtype], gpu, 0)

    def empty(self, like: Tensor, shape: Sequence[int], stream: int) -> Tensor:
        # In a program of v1 graphs, the library's thread would add to the graph.
        with tf.__internal__.eager_context.eager_mode(), tf.device(like.backing_device):
            if like.dtype in _HAVE_EMPTY and max(shape, default=0) < 2**31:
                return tf.raw_ops.Empty(shape=tf.constant(shape, tf.int32), dtype=like.dtype)
            return tf.raw_ops.Fill(dims=tf.constant(shape, tf.int64), value=tf.zeros((), like.dtype))

    def assign(self, target: Tensor, source: Tensor) -> None:
        raise TypeError("TensorFlow's tensors cannot be written")


# Any other process waits for its first GPU tensor, since it may launch workers on hosts that lack this path.
if other_launchers.is_worker():
    _offer_nccl_of_wheel()
TENSORS = _Tensors()
collectives: Collectives[Tensor] = Collectives(TENSORS)


def on_device(device: str) -> Any:
    """Horovod's "" leaves the choice to TensorFlow."""
    return tf.device(device) if device else contextlib.nullcontext()
