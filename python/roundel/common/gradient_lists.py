"""Reduces gradients that a framework hands over as one list, as TensorFlow and Keras do."""

import abc
import contextlib
import enum
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from roundel.common import arguments, process_sets, session
from roundel.common.basics import Average
from roundel.common.compression import NoneCompressor
from roundel.common.exceptions import UsageError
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


@contextlib.contextmanager
def advising_on_mismatch() -> Iterator[None]:
    """Around a collective on gradients, of which the library can tell only the shapes."""
    try:
        yield
    except UsageError as error:
        if "ranks disagree" in str(error):
            error.args = (
                f"{error}\nEvery rank must have gradients for the same variables. Give zeros in place of "
                "None for a variable that only some ranks use, or register one that is a rank's own as local",
            )
        raise


class Role(enum.Enum):
    SHARED = enum.auto()
    LOCAL = enum.auto()
    REDUCED = enum.auto()  # Before it came to the optimizer.


class Plan(NamedTuple):
    """For the gradients that are not None."""

    variables: Sequence[Any]
    roles: Sequence[Role]
    # 0, or a hash of their places if a None is among or ahead of them.
    gaps: int
    name: str | None = None


def tensor_of(variable: Any) -> Any:
    """The back end's variable within one of Keras 3, also in a stateless scope. Any other is given back."""
    inner = getattr(variable, "_value", None)
    return variable if inner is None or callable(inner) else inner


def key_of(variable: Any) -> int:
    return id(tensor_of(variable))


def name_of(variable: Any) -> str:
    return str(getattr(variable, "path", None) or getattr(variable, "name", None) or "a variable")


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
        """Where gradients are computed. None stays None. A pass that is not the step's last gives zeros."""
        return self._on_present(self._take_pass, gradients, variables)

    def complete(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        """The same where they are applied, for those that have not been through it."""
        return self.reduce(gradients, variables)

    def when_due(self, gradients: Sequence[Any], apply: Callable[[], Any], skip: Callable[[], Any]) -> Any:
        """Calls `apply` if the pass that gave the gradients has ended a step, and else `skip`."""
        return apply() if self._passes == 0 else skip()

    def forget_generation(self) -> None:
        self._sums, self._passes = {}, 0

    def _on_present(
        self, work: Callable[[list[Any], Plan], list[Any]], gradients: Sequence[Any], variables: Sequence[Any]
    ) -> list[Any]:
        if self._sums and self._is_eager():
            # What earlier passes have given belongs to this step.
            sums = (self._sums.get(key_of(variable)) for variable in variables)
            gradients = [
                self._zeros(total) if gradient is None and total is not None else gradient
                for gradient, total in zip(gradients, sums, strict=True)
            ]
        results = list(gradients)
        present = [index for index, gradient in enumerate(gradients) if gradient is not None]
        if not present:
            return results
        are_local = self.are_local(variables)
        shared = bytes(each is None for each, local in zip(results, are_local, strict=True) if not local)
        shared = shared.rstrip(b"\1")
        plan = Plan(
            [variables[index] for index in present],
            [Role.LOCAL if are_local[index] else Role.SHARED for index in present],
            zlib.crc32(shared) % 2**30 + 1 if any(shared) else 0,
        )
        for index, gradient in zip(present, work([results[index] for index in present], plan), strict=True):
            results[index] = gradient
        return results

    def _is_eager(self) -> bool:
        return True

    def _take_pass(self, gradients: list[Any], plan: Plan) -> list[Any]:
        gradients = self._accumulate(gradients, plan)
        return gradients if self._passes else self._combine(gradients, plan)

    def _accumulate(self, gradients: list[Any], plan: Plan) -> list[Any]:
        passes = self.terms.passes_per_step
        if passes == 1:
            return gradients
        keys = list(map(key_of, plan.variables))
        for key, gradient in zip(keys, gradients, strict=True):
            self._sums[key] = self._add(self._sums.get(key), gradient)
        self._passes = (self._passes + 1) % passes
        if self._passes:
            return [self._zeros(gradient) for gradient in gradients]
        sums = [self._sums.pop(key) for key in keys]
        return [self._divide(each, passes) for each in sums] if self.terms.averages_passes else sums

    def _has_peers(self) -> bool:
        session.for_question()
        return process_sets.has_peers(self.terms.process_set)

    def _combine(self, gradients: list[Any], plan: Plan) -> list[Any]:
        if not self._has_peers():
            return gradients
        pairs = list(zip(gradients, plan.roles, strict=True))
        sent = [gradient for gradient, role in pairs if role is Role.SHARED]
        if sent and plan.gaps:
            # Ranks that lack different gradients of one shape then get a mismatch, and not a wrong sum.
            sent.append(self._empty((0, plan.gaps), sent[0]))
        shared = iter(self._allreduce(sent, plan) if sent else ())
        if self.terms.scales_local and Role.LOCAL in plan.roles:
            size = self._size()
            pairs = [(self._divide(each, size) if role is Role.LOCAL else each, role) for each, role in pairs]
        return [next(shared) if role is Role.SHARED else gradient for gradient, role in pairs]

    def _size(self) -> Any:
        return self.terms.process_set.size()

    @abc.abstractmethod
    def _allreduce(self, gradients: list[Any], plan: Plan) -> list[Any]: ...

    @abc.abstractmethod
    def _empty(self, shape: tuple[int, int], like: Any) -> Any: ...

    @abc.abstractmethod
    def _add(self, total: Any | None, gradient: Any) -> Any:
        """The sum must stay as it is, whatever happens to the gradient."""

    @abc.abstractmethod
    def _divide(self, gradient: Any, divisor: Any) -> Any: ...

    @abc.abstractmethod
    def _zeros(self, gradient: Any) -> Any: ...
