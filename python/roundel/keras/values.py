"""The collectives on whatever Keras can make a tensor of. In a v1 graph they give arrays."""

import importlib
from typing import Any

import numpy as np

from roundel.common.basics import Average
from roundel.common.compression import NoneCompressor
from roundel.keras.versions import framework, in_v1_graph, is_keras_2, keras_in_use

__all__ = ["allgather", "allreduce", "broadcast", "broadcast_global_variables", "reducescatter"]


def _tensor(value: Any) -> Any:
    keras = keras_in_use()
    if is_keras_2(keras):
        return value
    # On PyTorch, Keras would cut 64 bits down to 32.
    return keras.ops.convert_to_tensor(
        value, value.dtype.name if isinstance(value, np.ndarray | np.generic) else None
    )


def _evaluated(tensor: Any) -> Any:
    if not in_v1_graph():
        return tensor
    return importlib.import_module("tf_keras.api._v1.keras.backend").get_session().run(tensor)


def allreduce(
    value: Any,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: int | None = None,
    compression: Any = NoneCompressor,
) -> Any:
    return _evaluated(
        framework().allreduce(
            _tensor(value),
            average,
            name=name,
            compression=compression,
            op=op,
            prescale_factor=prescale_factor,
            postscale_factor=postscale_factor,
        )
    )


def allgather(value: Any, name: str | None = None) -> Any:
    return _evaluated(framework().allgather(_tensor(value), name))


def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    return _evaluated(framework().broadcast(_tensor(value), root_rank, name))


def reducescatter(value: Any, name: str | None = None, op: int = Average) -> Any:
    return _evaluated(framework().reducescatter(_tensor(value), name=name, op=op))


def broadcast_global_variables(root_rank: int) -> None:
    if not in_v1_graph():
        raise RuntimeError(
            "there are global variables only in a v1 graph; use callbacks.BroadcastGlobalVariablesCallback"
        )
    _evaluated(framework().broadcast_global_variables(root_rank))
