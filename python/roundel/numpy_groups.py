"""Named groups on NumPy arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from roundel import _native
from roundel.common import session
from roundel.common.basics import Sum
from roundel.common.collectives import DTYPES, View
from roundel.common.completer import COMPLETER

__all__ = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Group", "Request"]

Array: TypeAlias = NDArray[Any]
BitwiseAnd, BitwiseOr, BitwiseXor = 6, 7, 8

# By name, which also finds the types of ml_dtypes.
_CODES = {name: code for code, name in enumerate(DTYPES)}


def _view(array: Array, *, is_written: bool = False) -> View:
    if not isinstance(array, np.ndarray) or not array.flags.c_contiguous or not array.dtype.isnative:
        raise ValueError("a group takes contiguous NumPy arrays in this machine's byte order; use np.array()")
    if array.dtype.name not in _CODES:
        raise ValueError(f"an array of {array.dtype} cannot be sent; use numbers or bool")
    if is_written and not array.flags.writeable:
        raise ValueError("the output cannot be written; pass a copy")
    return (array.ctypes.data, array.shape, _CODES[array.dtype.name], -1, 0)


def _output(array: Array) -> View:
    return _view(array, is_written=True)


class Request:
    """An operation under way. To let go of it waits for it."""

    def __init__(self, native: _native.Request | None) -> None:
        assert native is not None
        self._native = native

    def poll(self) -> bool:
        return self._native.poll()

    def wait(self) -> None:
        self._native.wait(None)

    def add_done_callback(self, callback: Callable[["Request"], object]) -> None:
        """It runs on another thread, and may wait for other operations."""
        COMPLETER.call_after(self._native, lambda: callback(self))

    @property
    def source(self) -> int:
        """For a receive: waits, and gives the sender's rank."""
        self.wait()
        return self._native.source


class Group:
    """Only its members make it. Blocks follow the order of `ranks`; roots and peers are ranks of the job.

    Its operations match in the order of the calls, and each returns at once. `timeout` is in seconds.
    """

    def __init__(self, name: str, ranks: Sequence[int], timeout: float | None = None) -> None:
        self.ranks = list(ranks)
        milliseconds = 0 if timeout is None else math.ceil(timeout * 1000)
        self._native = _native.Group(session.for_operation(), name.encode(), self.ranks, True, milliseconds)

    def destroy(self) -> None:
        self._native.destroy()

    def send(self, array: Array, peer: int, tag: int = 0) -> Request:
        return Request(self._native.send(_view(array), peer, tag, None, array))

    def recv(self, output: Array, peer: int | None = None, tag: int = 0) -> Request:
        """From any member, unless `peer` is given."""
        return Request(self._native.recv(_output(output), -1 if peer is None else peer, tag, None, output))

    def allreduce(self, array: Array, op: int = Sum) -> Request:
        """In place, as are reduce and broadcast."""
        return Request(self._native.allreduce(_output(array), _output(array), op, 1, array))

    def reduce(self, array: Array, root: int, op: int = Sum) -> Request:
        return Request(self._native.reduce(_output(array), _output(array), root, op, 1, array))

    def broadcast(self, array: Array, root: int) -> Request:
        return Request(self._native.broadcast(_output(array), _output(array), root, array))

    def reducescatter(self, array: Array, output: Array, op: int = Sum) -> Request:
        return Request(self._native.reducescatter(_view(array), _output(output), op, 1, (array, output)))

    def allgather(self, array: Array, output: Array) -> Request:
        return Request(self._native.allgather(_view(array), _output(output), (array, output)))

    def gather(self, array: Array, output: Array | None, root: int) -> Request:
        whole = None if output is None else _output(output)
        return Request(self._native.gather(_view(array), whole, root, (array, output)))

    def scatter(self, array: Array | None, output: Array, root: int) -> Request:
        whole = None if array is None else _view(array)
        return Request(self._native.scatter(whole, _output(output), root, (array, output)))

    def alltoall(
        self,
        array: Array,
        output: Array,
        sent: Sequence[int] | None = None,
        received: Sequence[int] | None = None,
    ) -> Request:
        """The splits count rows, and are equal unless they are given."""
        return Request(self._native.alltoall(_view(array), sent, _output(output), received, (array, output)))

    def barrier(self) -> Request:
        return Request(self._native.barrier(None, ()))
