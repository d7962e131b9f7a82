"""Giving every rank the root's variables or object."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from roundel.common import objects
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.tensorflow import mpi_ops
from roundel.tensorflow.tensors import on_device

__all__ = [
    "BroadcastGlobalVariablesHook", "allgather_object", "broadcast_global_variables", "broadcast_object",
    "broadcast_object_fn", "broadcast_variables",
]  # fmt: skip


@tf.autograph.experimental.do_not_convert
def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> Any:
    """In a v1 graph it gives the op to run. `inplace` has no effect."""
    return tf.group(mpi_ops.broadcast_(list(variables), root_rank, process_set=process_set))


def broadcast_global_variables(root_rank: int) -> Any:
    if tf.executing_eagerly():
        raise RuntimeError(
            "only a v1 graph has global variables; use broadcast_variables(model.variables, root_rank)"
        )
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):
    """Broadcasts them once the session has been made."""

    def __init__(self, root_rank: int, device: str = "") -> None:
        super().__init__()
        self.root_rank = root_rank
        self.device = device
        self.bcast_op: Any = None

    def begin(self) -> None:
        if self.bcast_op is None or self.bcast_op.graph is not tf.compat.v1.get_default_graph():
            with on_device(self.device):
                self.bcast_op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self.bcast_op)


def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Objects pass through no graph, so no session is needed."""
    return objects.broadcast_object(obj, root_rank, name, process_set)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Callable[[Any], Any]:
    return functools.partial(
        objects.broadcast_object, root_rank=root_rank, name=name, process_set=process_set
    )


def allgather_object(
    obj: Any, session: Any = None, name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Any]:
    return objects.allgather_object(obj, name, process_set)
