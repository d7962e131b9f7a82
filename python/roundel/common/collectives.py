"""The collective operations on any framework's tensors."""

import enum
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from roundel import _native
from roundel.common import session
from roundel.common.basics import Average, Product, Sum
from roundel.common.process_sets import ProcessSet, id_of

T = TypeVar("T")
R = TypeVar("R")

# Address, shape, index in DTYPES, GPU or -1, and stream.
View: TypeAlias = tuple[int, Sequence[int], int, int, int]
STATE_DTYPES = (
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "bfloat16", "float32", "float64", "bool",
)  # fmt: skip
# An elastic state keeps the others as bytes. Complex numbers have Sum and Average; float8 is only moved.
DTYPES = (*STATE_DTYPES, "complex64", "complex128", "float8_e4m3fn", "float8_e5m2")


class Framework(Protocol[T]):
    def dense(self, tensor: T) -> T:
        """The tensor itself if the library can read it where it lies, and else a copy. Raises ValueError."""

    def view(self, dense: T) -> View: ...

    def empty(self, like: T, shape: Sequence[int], stream: int) -> T:
        """Dense, of that type and on that device. Any thread may call it."""

    def assign(self, target: T, source: T) -> None: ...


class Completion(enum.IntEnum):
    """As roundel_completion."""

    AT_LAUNCH = 1
    WHEN_DONE = 2


class Streams(Protocol[T]):
    """For a framework whose streams can wait for an operation, in place of the host."""

    def completion(self) -> Completion: ...

    def current(self, gpu: int) -> int: ...

    def record(self, tensors: list[T]) -> None:
        """Tells their allocator that the current stream uses them too."""


class Pending(Generic[R]):
    """An operation that may still be under way."""

    __slots__ = ("_conclude", "_request", "_wait")

    def __init__(
        self, request: _native.Request | None, wait: Callable[[], None], conclude: Callable[[], R]
    ) -> None:
        self._request = request
        self._wait = wait
        self._conclude = conclude

    def poll(self) -> bool:
        return self._request is None or self._request.poll()

    def result(self) -> R:
        self._wait()
        return self._conclude()

    def then(self, function: Callable[[R], T]) -> "Pending[T]":
        conclude = self._conclude
        return Pending(self._request, self._wait, lambda: function(conclude()))


class Handles:
    """Horovod's integers for operations under way."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending[Any]] = {}
        session.dependants.add(self)

    def add(self, pending: Pending[Any]) -> int:
        handle = next(self._numbers)
        self._pending[handle] = pending
        return handle

    def poll(self, handle: int) -> bool:
        """Whether synchronize() would return at once."""
        return handle not in self._pending or self._pending[handle].poll()

    def synchronize(self, handle: int) -> Any:
        """Waits, and gives the operation's output. Gives None for a handle that has been used."""
        pending = self._pending.pop(handle, None)
        return None if pending is None else pending.result()

    def forget_generation(self) -> None:
        # After a shutdown they stay, so that each can say why it failed.
        if session.context is not None:
            self._pending.clear()


def choose_op(average: bool | None, op: int | None) -> int:
    if average is None:
        return Average if op is None else op
    if op is not None:
        raise ValueError("`average` and `op` exclude each other; use only op")
    warnings.warn("`average` is deprecated; use op=Average or op=Sum", DeprecationWarning, stacklevel=3)
    return Average if average else Sum


class Collectives(Generic[T]):
    """With `blocks`, an operation runs on the caller's thread, and its Pending comes back finished."""

    def __init__(self, framework: Framework[T], streams: Streams[T] | None = None) -> None:
        self._framework = framework
        self._streams = streams

    def allreduce(
        self,
        tensors: Sequence[T],
        name: str | None,
        op: int,
        prescale: float,
        postscale: float,
        process_set: ProcessSet,
        *,
        in_place: bool,
        blocks: bool,
        alone: bool = False,
    ) -> Pending[list[T]]:
        if not Average <= op <= Product:
            raise ValueError(f"{op!r} is no reduce op; use Average, Sum, Adasum, Min, Max or Product")
        inputs, sources = self._inputs(tensors, name)
        outputs, targets = (inputs, sources) if in_place else self._outputs(inputs, sources)
        context = session.for_operation()
        terms = (name or "", id_of(process_set), op, prescale, postscale, alone, self._completion(), blocks)
        request = context.reduce(False, sources, targets, (inputs, outputs), *terms)
        return self._pending(
            request,
            sources,
            outputs,
            (lambda: self._write_back(tensors, outputs)) if in_place else (lambda: outputs),
        )

    def reducescatter(
        self,
        tensors: Sequence[T],
        name: str | None,
        op: int,
        prescale: float,
        postscale: float,
        process_set: ProcessSet,
        *,
        blocks: bool,
    ) -> Pending[list[T]]:
        context, number = session.for_operation(), id_of(process_set)
        members, position = context.process_set_size(number), context.process_set_rank(number)

        def block_of(shape: Sequence[int]) -> Sequence[int]:
            # The library words what is wrong with a scalar or an outsider.
            if not shape or position < 0:
                return shape
            return (shape[0] // members + (position < shape[0] % members), *shape[1:])

        inputs, sources = self._inputs(tensors, name)
        outputs, targets = self._outputs(inputs, sources, block_of)
        terms = (name or "", number, op, prescale, postscale, False, self._completion(), blocks)
        request = context.reduce(True, sources, targets, (inputs, outputs), *terms)
        return self._pending(request, sources, outputs, lambda: outputs)

    def allgather(
        self, tensors: Sequence[T], name: str | None, process_set: ProcessSet, *, blocks: bool
    ) -> Pending[list[T]]:
        sources, outputs, allocate = self._with_open_rows(tensors, name)
        request = session.for_operation().allgather(
            sources, allocate, name or "", id_of(process_set), self._completion(), blocks
        )
        return self._pending(request, sources, outputs, lambda: outputs)

    def alltoall(
        self,
        tensor: T,
        splits: Sequence[int] | None,
        name: str | None,
        process_set: ProcessSet,
        *,
        blocks: bool,
    ) -> Pending[tuple[T, list[int]]]:
        (source,), outputs, allocate = self._with_open_rows([tensor], name)
        if splits is not None and not (splits and all(type(rows) is int for rows in splits)):
            raise ValueError(f"splits must be one whole number for each rank, not {splits!r}")
        request = session.for_operation().alltoall(
            source, splits, allocate, name or "", id_of(process_set), self._completion(), blocks
        )
        return self._pending(request, [source], outputs, lambda: (outputs[0], request.received_splits))

    def broadcast(
        self,
        tensor: T,
        root_rank: int,
        name: str | None,
        process_set: ProcessSet,
        *,
        in_place: bool,
        blocks: bool,
    ) -> Pending[T]:
        inputs, sources = self._inputs([tensor], name)
        outputs, targets = (inputs, sources) if in_place else self._outputs(inputs, sources)
        context = session.for_operation()
        terms = (root_rank, name or "", id_of(process_set), self._completion(), blocks)
        request = context.broadcast(sources[0], targets[0], (inputs, outputs), *terms)
        return self._pending(
            request,
            sources,
            outputs,
            lambda: (self._write_back([tensor], outputs) if in_place else outputs)[0],
        )

    def _completion(self) -> int:
        return int(Completion.WHEN_DONE if self._streams is None else self._streams.completion())

    def _pending(
        self,
        request: _native.Request | None,
        sources: list[View],
        outputs: list[T],
        conclude: Callable[[], R],
    ) -> Pending[R]:
        return Pending(request, functools.partial(self._wait, request, sources, outputs), conclude)

    def _wait(self, request: _native.Request | None, sources: list[View], outputs: list[T]) -> None:
        """The caller's stream may be another than it was at the submission."""
        if request is None:
            return
        on_gpu = next((view for view in sources if view[3] >= 0), None)
        if (
            self._streams is None
            or on_gpu is None
            or (stream := self._streams.current(on_gpu[3])) == on_gpu[4]
        ):
            request.wait(None)
        else:
            request.wait(stream)
            self._streams.record(outputs)

    def _inputs(self, tensors: Sequence[T], name: str | None) -> tuple[list[T], list[View]]:
        try:
            inputs = list(map(self._framework.dense, tensors))
        except ValueError as error:
            if name:
                error.args = (f"{name}: {error}",)
            raise
        return inputs, list(map(self._framework.view, inputs))

    def _outputs(
        self,
        inputs: list[T],
        sources: list[View],
        shape_for: Callable[[Sequence[int]], Sequence[int]] = tuple,
    ) -> tuple[list[T], list[View]]:
        outputs = [
            self._framework.empty(tensor, shape_for(view[1]), view[4])
            for tensor, view in zip(inputs, sources, strict=True)
        ]
        return outputs, [self._framework.view(tensor) for tensor in outputs]

    def _with_open_rows(
        self, tensors: Sequence[T], name: str | None
    ) -> tuple[list[View], list[T], Callable[[int, list[int]], int]]:
        inputs, sources = self._inputs(tensors, name)
        outputs = list(inputs)

        def allocate(index: int, shape: list[int]) -> int:
            outputs[index] = self._framework.empty(inputs[index], shape, sources[index][4])
            return self._framework.view(outputs[index])[0]

        return sources, outputs, allocate

    def _write_back(self, tensors: Sequence[T], results: list[T]) -> list[T]:
        for tensor, result in zip(tensors, results, strict=True):
            if result is not tensor:
                self._framework.assign(tensor, result)
        return list(tensors)
