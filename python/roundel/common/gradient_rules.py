"""The collectives with Horovod's rules for their gradients. Not all are the mathematical adjoints."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from roundel.common.basics import Average, Sum
from roundel.common.collectives import Collectives
from roundel.common.process_sets import ProcessSet

T = TypeVar("T")
Rule: TypeAlias = Callable[[Sequence[T]], Sequence[T]]


class Differentiable(abc.ABC, Generic[T]):
    """A framework's subclass supplies the autograd function and a few operations on tensors."""

    def __init__(self, collectives: Collectives[T], backward: "Differentiable[T] | None" = None) -> None:
        """`backward` runs the collectives of the backward pass, if this one does not."""
        self._collectives = collectives
        self._backward = backward or self

    def allreduce(self, tensors: Sequence[T], name: str | None, *terms: Any) -> list[T]:
        """The terms are the op, the prescale and postscale factors, and the process set."""
        return self._apply(
            lambda inputs: self._run(lambda group: self._allreduce(group, name, *terms), inputs),
            lambda gradients: self._backward.allreduce(gradients, self._gradient_name(name), *terms),
            tensors,
        )

    def allgather(self, tensors: Sequence[T], name: str | None, process_set: ProcessSet) -> list[T]:
        def start(group: Sequence[T]) -> list[T]:
            return self._collectives.allgather(group, name, process_set, blocks=True).result()

        def backward(gradients: Sequence[T]) -> list[T]:
            rows = [count() for count in counters]
            firsts = self._rows_of_lower_ranks(rows, self._gradient_name(name), process_set)
            means: list[Any] = self._average(gradients, name, process_set)
            return [mean[firsts[i] : firsts[i] + rows[i]] for i, mean in enumerate(means)]

        counters = list(map(self._row_counter, tensors))
        return self._apply(lambda inputs: self._run(start, inputs, open_rows=True), backward, tensors)

    def broadcast(
        self, tensors: Sequence[T], root: int, name: str | None, process_set: ProcessSet
    ) -> list[T]:
        def start(group: Sequence[T]) -> list[T]:
            is_alone = len(group) == 1
            names = [name] if is_alone else [name and f"{name} {index}" for index in range(len(group))]
            pending = [
                self._collectives.broadcast(tensor, root, each, process_set, in_place=False, blocks=is_alone)
                for tensor, each in zip(group, names, strict=True)
            ]
            return [each.result() for each in pending]

        return self._apply(
            lambda inputs: self._run(start, inputs, by_device=False),
            lambda gradients: self._zero_unless_rank(root, self._average(gradients, name, process_set)),
            tensors,
        )

    def alltoall(self, tensor: T, splits: Any, name: str | None, process_set: ProcessSet) -> tuple[T, Any]:
        """Also gives the splits that were received."""
        received, count = None, self._row_counter(tensor)

        def forward(inputs: Sequence[T]) -> list[T]:
            nonlocal received
            output, received = self._alltoall(inputs[0], splits, name, process_set)
            return [output]

        def backward(gradients: Sequence[T]) -> list[T]:
            sent, _ = self._backward.alltoall(gradients[0], received, self._gradient_name(name), process_set)
            return [self._pad(sent, count())]  # Rows beyond the splits went nowhere.

        return self._apply(forward, backward, [tensor])[0], received

    def reducescatter(self, tensors: Sequence[T], name: str | None, *terms: Any) -> list[T]:
        op, prescale, postscale, process_set = terms

        def start(group: Sequence[T]) -> list[T]:
            return self._collectives.reducescatter(group, name, *terms, blocks=True).result()

        def backward(gradients: Sequence[T]) -> list[T]:
            scaled = self._scale(gradients, prescale * postscale, process_set if op == Sum else None)
            return self._backward.allgather(scaled, self._gradient_name(name), process_set)

        return self._apply(lambda inputs: self._run(start, inputs, open_rows=True), backward, tensors)

    def _average(self, gradients: Sequence[T], name: str | None, process_set: ProcessSet) -> list[T]:
        return self._backward.allreduce(gradients, self._gradient_name(name), Average, 1.0, 1.0, process_set)

    def _gradient_name(self, name: str | None) -> str | None:
        return None

    def _run(
        self, start: Rule[T], inputs: Sequence[T], open_rows: bool = False, by_device: bool = True
    ) -> Sequence[T]:
        """Calls `start` on the inputs' values. With `open_rows`, the outputs' numbers of rows may differ."""
        return start(inputs)

    def _allreduce(self, group: Sequence[T], name: str | None, *terms: Any) -> list[T]:
        return self._collectives.allreduce(group, name, *terms, in_place=False, blocks=True).result()

    def _alltoall(self, tensor: T, splits: Any, name: str | None, process_set: ProcessSet) -> tuple[T, Any]:
        return self._collectives.alltoall(tensor, splits, name, process_set, blocks=True).result()

    @abc.abstractmethod
    def _apply(self, forward: Rule[T], backward: Rule[T], tensors: Sequence[T]) -> list[T]: ...

    @abc.abstractmethod
    def _row_counter(self, tensor: T) -> Callable[[], Any]:
        """Gives what the backward pass calls for the tensor's number of rows."""

    @abc.abstractmethod
    def _rows_of_lower_ranks(self, rows: list[Any], name: str | None, process_set: ProcessSet) -> Any: ...

    @abc.abstractmethod
    def _zero_unless_rank(self, rank: int, tensors: list[T]) -> list[T]: ...

    @abc.abstractmethod
    def _pad(self, tensor: T, rows: Any) -> T: ...

    @abc.abstractmethod
    def _scale(self, tensors: Sequence[T], factor: float, size_of: ProcessSet | None) -> list[T]:
        """By the factor, and by the size of that set if there is one."""
