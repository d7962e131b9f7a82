"""The elastic state of variables whose memory moves or is shared, as TensorFlow's and Keras's.

The library works on copies of them in the host's memory.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roundel.common.collectives import DTYPES, STATE_DTYPES, View
from roundel.common.elastic import ObjectState
from roundel.common.gradient_lists import name_of, tensor_of
from roundel.common.shards import refuse_shard
from roundel.common.state_adapter import Contents, TensorAccess
from roundel.numpy import Array


class _Copies(TensorAccess):
    types = (np.ndarray,)

    def split(self, value: Any) -> tuple[Array, Any] | None:
        if type(value) is not np.ndarray or value.dtype.name not in STATE_DTYPES:
            return None
        return (value.view(np.uint16) if value.dtype.name == "bfloat16" else value), value.dtype.name

    def rebuild(self, dense: Array, way_back: str) -> Array:
        return dense.view(way_back)

    def view(self, dense: Array) -> View:
        return (dense.ctypes.data, dense.shape, DTYPES.index(dense.dtype.name), -1, 0)

    def make(self, shape: Sequence[int], dtype: int, on_gpu: bool) -> Array:
        return np.empty(shape, DTYPES[dtype])

    def version(self, dense: Array) -> int:
        return int.from_bytes(hashlib.sha256(dense.data).digest(), "little")


COPIES = _Copies()


class VariablesState(ObjectState):
    """A subclass reads and writes lists of variables, each under a title."""

    def __init__(self, **kwargs: Any) -> None:
        self._copies: dict[tuple[str, int], Array] = {}
        super().__init__(**kwargs)

    def _read(self) -> dict[str, Sequence[Any]]:
        raise NotImplementedError

    def _write(self, by_title: Mapping[str, list[Array]]) -> None:
        raise NotImplementedError

    def _tensor_access(self) -> _Copies:
        return COPIES

    def _contents(self) -> Contents:
        contents = super()._contents()
        for title, values in self._read().items():
            contents.tensor_holders[title] = [
                self._copy((title, index), np.asarray(value)) for index, value in enumerate(values)
            ]
        return contents

    def _copy(self, key: tuple[str, int], value: Array) -> Array:
        copy = self._copies.get(key)
        if copy is None or (copy.shape, copy.dtype) != (value.shape, value.dtype):
            copy = self._copies[key] = np.empty(value.shape, value.dtype)
        np.copyto(copy, value)
        return copy

    def _install(self, contents: Contents | None) -> None:
        super()._install(contents)
        if contents:
            # A variable may adopt the memory that it is given.
            self._write(
                {title: [each.copy() for each in part] for title, part in contents.tensor_holders.items()}
            )


def is_variable(value: object) -> bool:
    return all(hasattr(type(value), name) for name in ("assign", "trainable"))


def check_whole(variables: Sequence[Any]) -> None:
    """Refuses to let one rank's shard replace those of the others."""
    for variable in variables:
        refuse_shard(tensor_of(variable), name_of(variable))
        if any(kind.__name__ == "DVariable" for kind in type(tensor_of(variable)).__mro__):
            raise ValueError(
                f"{name_of(variable)} is a DTensor's variable, of which each worker may hold another shard; "
                "leave it out, and save it with tf.train.Checkpoint"
            )


def check_fit(title: str, variables: Sequence[Any], values: Sequence[Array]) -> None:
    if len(variables) != len(values):
        raise ValueError(
            f"the state has {len(values)} variables under {title!r}, and this worker has {len(variables)}; "
            "build them as they were, and alike on every worker"
        )
