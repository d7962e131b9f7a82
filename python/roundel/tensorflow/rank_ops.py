"""A worker's place in the job as int32 scalars. They are read at run time, so a graph survives a change."""

from collections.abc import Callable

import tensorflow as tf

from roundel.common import basics, session
from roundel.tensorflow import bridge
from roundel.tensorflow.tensors import Tensor

__all__ = ["local_rank_op", "local_size_op", "process_set_included_op", "rank_op", "size_op"]


@tf.autograph.experimental.do_not_convert
def _read(ask: Callable[[], int], name: str | None) -> Tensor:
    return tf.identity(bridge.local(lambda: [ask()], [], [tf.TensorSpec((), tf.int32)])[0], name)


def size_op(process_set_id: int = 0, name: str | None = None) -> Tensor:
    return _read(lambda: session.for_operation().process_set_size(process_set_id), name)


def process_set_included_op(process_set_id: int = 0, name: str | None = None) -> Tensor:
    """1 or 0."""
    return _read(lambda: int(session.for_operation().process_set_rank(process_set_id) >= 0), name)


def rank_op(name: str | None = None) -> Tensor:
    return _read(basics.rank, name)


def local_rank_op(name: str | None = None) -> Tensor:
    return _read(basics.local_rank, name)


def local_size_op(name: str | None = None) -> Tensor:
    return _read(basics.local_size, name)
