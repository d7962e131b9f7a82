"""Tells whether the gradients that an optimizer is to apply have been reduced already.

A tape or an optimizer marks each variable whose gradient it has reduced. The program may then change that
gradient, or apply another one. Where it cannot be traced to the mark, the ranks compare its values.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from roundel import numpy as arrays
from roundel.common import session
from roundel.common.basics import Sum
from roundel.common.gradient_lists import ListReducer, key_of, tensor_of
from roundel.common.process_sets import ProcessSet
from roundel.tensorflow import slices
from roundel.tensorflow.tensors import Tensor

# Relative to the norm. Ranks may round differently when they clip.
_TOLERANCE = 1e-5
_SHAPE_OPS = ("Rank", "Shape", "Size", "VariableShape")
_VARIABLE_OPS = ("ReadVariableOp", "VariableV2")


class Mark:
    def __init__(self, reducer: ListReducer, variable: Any, gradient: Any, is_local: bool) -> None:
        self.key = key_of(variable)
        self.gradient = weakref.ref(slices.values_of(gradient))
        self.reducer = weakref.ref(reducer)
        self.process_set = reducer.terms.process_set
        self.is_local = is_local
        # Whether the reduction has run since an optimizer last looked. It is alike on all of the set's ranks.
        self.is_fresh = not tf.is_symbolic_tensor(self.gradient())
        # By an optimizer in the same graph, which so has no need to look.
        self.is_applied = False
        if self.key not in _latest:
            weakref.finalize(tensor_of(variable), _latest.pop, self.key, None)
        _latest[self.key] = self

    def renew(self) -> None:
        """Its graph has run the reduction."""
        self.is_fresh = not self.is_applied
        _latest[self.key] = self

    def is_at_hand(self, gradient: Any) -> bool:
        """Whether it is on this very gradient, or in the graph that is being built or one around that."""
        marked, graph = self.gradient(), tf.compat.v1.get_default_graph()
        if marked is None or not tf.is_symbolic_tensor(marked):
            return marked is slices.values_of(gradient)
        while graph is not None and graph is not marked.graph:
            graph = getattr(graph, "outer_graph", None)
        return graph is not None

    def is_held(self) -> bool:
        """Once the program has dropped the tape and the gradient, it may have wanted only a look."""
        return self.reducer() is not None or self.gradient() is not None


class _Marks(dict[int, Mark]):
    __hash__ = object.__hash__  # type: ignore[assignment]

    def forget_generation(self) -> None:
        for each in self.values():
            each.is_fresh = False


_latest = _Marks()
session.dependants.add(_latest)
# Of all the allreduces that the program has made itself.
elements_by_hand = 0


def count_by_hand(elements: int) -> None:
    global elements_by_hand
    elements_by_hand += elements


def find(variables: Sequence[Any]) -> dict[int, Mark]:
    """The latest marks, by the places of their variables."""
    return {index: mark for index, each in enumerate(variables) if (mark := _latest.get(key_of(each)))}


def use_up(found: dict[int, Mark]) -> dict[int, Mark]:
    """Gives those that were fresh."""
    fresh = {index: mark for index, mark in found.items() if mark.is_fresh}
    for mark in fresh.values():
        mark.is_fresh = False
    return fresh


def come_from(gradients: Sequence[Any], marks: Sequence[Mark]) -> bool:
    """Whether they are the marked ones, or a graph computes them from those, as when it clips or unscales.

    It may also use shapes, and constants and variables that are scalars.
    """
    tensors, marked = list(map(slices.values_of, gradients)), [each.gradient() for each in marks]
    if not all(map(tf.is_symbolic_tensor, tensors)):
        return all(one is other for one, other in zip(tensors, marked, strict=True))
    ends, seen = set(map(id, marked)), {}
    while tensors:
        tensor = tensors.pop()
        if id(tensor) in seen:
            continue
        seen[id(tensor)] = tensor
        if id(tensor) in ends or tensor.op.type in _SHAPE_OPS:
            continue
        if tensor.op.type in ("Const", *_VARIABLE_OPS):
            if tensor.shape.rank != 0 and not tensor.dtype.is_integer:
                return False
        elif tensor.op.type.startswith("Placeholder"):
            outer = next(
                (one for one, inner in getattr(tensor.graph, "captures", ()) if inner is tensor), None
            )
            if not tf.is_symbolic_tensor(outer):
                return False
            tensors.append(outer)
        elif tensor.op._is_stateful:
            return False
        else:
            tensors += tensor.op.inputs
    return ends <= seen.keys()


def are_equal_everywhere(gradients: Sequence[Any], name: str | None, process_set: ProcessSet) -> list[bool]:
    """Of eager gradients. A rank gives None for one that it knows to be its own."""
    own = np.zeros((len(gradients), 6))
    own[:, 0] = 1  # A rank in join() adds zeros.
    with np.errstate(all="ignore"):
        for row, gradient in zip(own, gradients, strict=True):
            if gradient is not None:
                summary = _summarise(gradient)
                row[1:] = 1, *summary, *summary**2
    sums = arrays.allreduce(own, f"comparison of {name or 'gradients'}", Sum, 1, 1, process_set)
    means = sums / sums[:, :1]
    variance = (means[:, 4:] - means[:, 2:4] ** 2).sum(1)
    return [bool(each) for each in (means[:, 1] == 1) & (variance <= _TOLERANCE**2 * means[:, 4:].sum(1))]


def _summarise(gradient: Any) -> arrays.Array:
    """A projection that gives each element its own weight, and the norm. All overflows count as one."""
    values: Tensor = np.atleast_1d(np.asarray(slices.values_of(gradient)))
    if values.size == 0:
        return np.zeros(2)
    values = values.real + values.imag / 2 if values.dtype.kind == "c" else values
    matrix = values.reshape(len(values), -1).astype(np.float32, copy=False)
    rows = np.asarray(gradient.indices) if slices.is_sparse(gradient) else np.arange(len(matrix))
    by_row = matrix @ np.cos(np.arange(matrix.shape[1], dtype=np.float32))
    summary = np.array([by_row @ np.sin(rows + 1.0), np.linalg.norm(matrix)], np.float64)
    return summary if np.isfinite(summary).all() else np.array([0.0, -1.0])
