"""The collectives on NumPy arrays, with no framework. An input is whatever `numpy.asarray` takes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roundel.common import elastic as elastic
from roundel.common import session
from roundel.common.basics import *  # noqa: F403
from roundel.common.basics import Average
from roundel.common.collectives import DTYPES, Collectives, Handles, View
from roundel.common.exceptions import HorovodInternalError as HorovodInternalError
from roundel.common.objects import *  # noqa: F403
from roundel.common.process_sets import *  # noqa: F403
from roundel.common.process_sets import ProcessSet, global_process_set, id_of
from roundel.numpy_groups import *  # noqa: F403

Array: TypeAlias = NDArray[Any]

_CODES = {np.dtype(name): code for code, name in enumerate(DTYPES) if name in np.sctypeDict}


class _Arrays:
    def dense(self, tensor: Any) -> Array:
        array: Array = np.require(tensor, requirements=["C", "A", "E"])
        if array.dtype not in _CODES:
            raise ValueError(
                f"an array of {array.dtype!r} cannot be sent; use numbers or bool, in this "
                "machine's byte order"
            )
        return array

    def view(self, dense: Array) -> View:
        return (dense.ctypes.data, dense.shape, _CODES[dense.dtype], -1, 0)

    def empty(self, like: Array, shape: Sequence[int], stream: int) -> Array:
        return np.empty(shape, like.dtype)

    def assign(self, target: Array, source: Array) -> None:
        target[...] = source


_arrays: Collectives[Any] = Collectives(_Arrays())
_handles = Handles()
poll = _handles.poll
synchronize = _handles.synchronize


def _writable(array: Array) -> Array:
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise ValueError(
            "an operation in place needs a NumPy array that can be written; use the form without the _"
        )
    return array


def allreduce(
    array: ArrayLike,
    name: str | None = None,
    op: int = Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Array:
    terms = (op, prescale_factor, postscale_factor, process_set)
    pending = _arrays.allreduce([array], name, *terms, in_place=False, blocks=True)
    return np.asarray(pending.result()[0])


def allreduce_(
    array: Array,
    name: str | None = None,
    op: int = Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Array:
    terms = (op, prescale_factor, postscale_factor, process_set)
    pending = _arrays.allreduce([_writable(array)], name, *terms, in_place=True, blocks=True)
    return np.asarray(pending.result()[0])


def allreduce_async(
    array: ArrayLike,
    name: str | None = None,
    op: int = Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    terms = (op, prescale_factor, postscale_factor, process_set)
    pending = _arrays.allreduce([array], name, *terms, in_place=False, blocks=False)
    return _handles.add(pending.then(lambda outputs: outputs[0]))


def grouped_allreduce(
    arrays: Sequence[ArrayLike],
    name: str | None = None,
    op: int = Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Array]:
    terms = (op, prescale_factor, postscale_factor, process_set)
    pending = _arrays.allreduce(arrays, name, *terms, in_place=False, blocks=True)
    return pending.result()


def reducescatter(
    array: ArrayLike,
    name: str | None = None,
    op: int = Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Array:
    terms = (op, prescale_factor, postscale_factor, process_set)
    pending = _arrays.reducescatter([array], name, *terms, blocks=True)
    return np.asarray(pending.result()[0])


def allgather(
    array: ArrayLike, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Array:
    return np.asarray(_arrays.allgather([array], name, process_set, blocks=True).result()[0])


def broadcast(
    array: ArrayLike, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Array:
    return np.asarray(
        _arrays.broadcast(array, root_rank, name, process_set, in_place=False, blocks=True).result()
    )


def broadcast_(
    array: Array, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Array:
    return np.asarray(
        _arrays.broadcast(_writable(array), root_rank, name, process_set, in_place=True, blocks=True).result()
    )


def alltoall(
    array: ArrayLike,
    splits: ArrayLike | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Array | tuple[Array, Array]:
    """With `splits`, it also gives how many rows have come from each rank."""
    rows = None if splits is None else np.atleast_1d(splits).tolist()
    output, received = _arrays.alltoall(array, rows, name, process_set, blocks=True).result()
    return np.asarray(output) if splits is None else (output, np.array(received))


def barrier(process_set: ProcessSet = global_process_set) -> None:
    session.for_operation().barrier(id_of(process_set))


def join() -> int:
    """For a rank that has run out of work. Gives the rank that joined last."""
    return session.join()
