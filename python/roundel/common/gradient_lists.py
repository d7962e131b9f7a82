"""Reduces gradients that a framework hands over as one list, as TensorFlow and Keras do."""

import abc
import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from roundel.common import arguments, process_sets, session
from roundel.common.basics import Average
from roundel.common.compression import NoneCompressor
from roundel.common.process_sets import ProcessSet, global_process_set


@dataclass(frozen=True, kw_only=True)
class Terms:
    op: int = Average
    predivide: float = 1.0
    compression: Any = NoneCompressor
    process_set: ProcessSet = global_process_set
    sparse_as_dense: bool = False
    passes_per_step: int = 1
    averages_passes: bool = False
    scales_local: bool = True
    device_dense: str = ""
    device_sparse: str = ""

    def __post_init__(self) -> None:
        arguments.check_passes(self.passes_per_step)
        arguments.check_predivide(self.predivide, self.op)


class Role(enum.Enum):
    SHARED = enum.auto()
    LOCAL = enum.auto()
    REDUCED = enum.auto()  # By a tape, before it came to the optimizer.


def key_of(variable: Any) -> int:
    """A variable of Keras 3 and the back end's within it are the same."""
    inner = getattr(variable, "value", variable)
    return id(variable if callable(inner) else inner)


def variables_of(layers: Any) -> list[Any]:
    """What Horovod's `local_layers` makes local."""
    layers = [] if layers is None else layers if isinstance(layers, list | tuple) else [layers]
    for layer in layers:
        if not hasattr(layer, "trainable_weights"):
            raise ValueError(
                f"local_layers takes a Keras layer or a list of them, not {arguments.describe(layer)}"
            )
    return [variable for layer in layers for variable in layer.trainable_weights]


class ListReducer(abc.ABC):
    """Sums of passes are kept here and not in variables, so they are in no checkpoint or graph."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        # With the variable, so that its id is not used again.
        self._local: dict[int, Any] = {}
        self._local_layers: list[Any] = []
        self._sums: dict[int, Any] = {}
        self._passes = 0
        session.dependants.add(self)

    def register_local(self, variable: Any) -> None:
        self._local[key_of(variable)] = variable

    def register_local_layers(self, layers: Any) -> None:
        """They need not have been built yet."""
        variables_of(layers)
        self._local_layers.append(layers)

    def are_local(self, variables: Iterable[Any]) -> list[bool]:
        keys = {*self._local, *(key_of(each) for part in self._local_layers for each in variables_of(part))}
        return [key_of(variable) in keys for variable in variables]

    def reduce(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        """None stays None. A pass that is not the step's last gives zeros."""
        if self._sums and self._is_eager():
            # What earlier passes have given belongs to this step.
            sums = (self._sums.get(key_of(variable)) for variable in variables)
            gradients = [
                self._zeros(total) if gradient is None and total is not None else gradient
                for gradient, total in zip(gradients, sums, strict=True)
            ]
        present = [index for index, gradient in enumerate(gradients) if gradient is not None]
        results = list(gradients)
        if present:
            reduced = self._reduce([gradients[i] for i in present], [variables[i] for i in present])
            for index, gradient in zip(present, reduced, strict=True):
                results[index] = gradient
        return results

    def when_due(self, gradients: Sequence[Any], apply: Callable[[], Any], skip: Callable[[], Any]) -> Any:
        """Calls `apply` if the pass that gave the gradients has ended a step, and else `skip`."""
        return apply() if self._passes == 0 else skip()

    def forget_generation(self) -> None:
        self._sums, self._passes = {}, 0

    def _reduce(self, gradients: list[Any], variables: list[Any]) -> list[Any]:
        return self._take_pass(gradients, list(map(key_of, variables)), self._roles(variables), None)

    def _is_eager(self) -> bool:
        return True

    def _roles(self, variables: Sequence[Any]) -> list[Role]:
        return [Role.LOCAL if is_local else Role.SHARED for is_local in self.are_local(variables)]

    def _take_pass(
        self, gradients: list[Any], keys: Sequence[int], roles: Sequence[Role], name: str | None
    ) -> list[Any]:
        terms = self.terms
        if terms.passes_per_step > 1:
            for key, gradient in zip(keys, gradients, strict=True):
                self._sums[key] = self._add(self._sums.get(key), gradient)
            self._passes = (self._passes + 1) % terms.passes_per_step
            if self._passes:
                return [self._zeros(gradient) for gradient in gradients]
            gradients = [self._sums.pop(key) for key in keys]
            if terms.averages_passes:
                gradients = [self._divide(gradient, terms.passes_per_step) for gradient in gradients]
        session.for_question()
        if not process_sets.has_peers(terms.process_set):
            return gradients
        pairs = list(zip(gradients, roles, strict=True))
        shared = iter(self._allreduce([gradient for gradient, role in pairs if role is Role.SHARED], name))
        if terms.scales_local and Role.LOCAL in roles:
            size = self._size()
            pairs = [(self._divide(each, size) if role is Role.LOCAL else each, role) for each, role in pairs]
        return [next(shared) if role is Role.SHARED else gradient for gradient, role in pairs]

    def _size(self) -> Any:
        return self.terms.process_set.size()

    @abc.abstractmethod
    def _allreduce(self, gradients: list[Any], name: str | None) -> list[Any]:
        """The list may be empty."""

    @abc.abstractmethod
    def _add(self, total: Any | None, gradient: Any) -> Any:
        """The sum must stay as it is, whatever happens to the gradient."""

    @abc.abstractmethod
    def _divide(self, gradient: Any, divisor: Any) -> Any: ...

    @abc.abstractmethod
    def _zeros(self, gradient: Any) -> Any: ...
