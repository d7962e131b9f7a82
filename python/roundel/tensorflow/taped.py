"""Keeps an optimizer of Keras 3, which reduces what it is to apply, from doing so after a distributed tape.

The program may have clipped or scaled the gradients meanwhile, so they are known by their variables.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from roundel.common.gradient_lists import Role, key_of
from roundel.tensorflow import reducer

# By graph, and then by variable: whether the mark still holds.
_marks: "weakref.WeakKeyDictionary[Any, dict[int, Callable[[], bool]]]" = weakref.WeakKeyDictionary()


def mark(tape: Any, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
    """Eagerly a mark ends with the tape and the gradient, since those may have been only for a look."""
    marks = _marks.setdefault(tf.compat.v1.get_default_graph(), {})
    for key in [key for key, holds in marks.items() if not holds()]:
        del marks[key]
    for gradient, variable in zip(gradients, variables, strict=True):
        if gradient is not None:
            marks[key_of(variable)] = _while_alive(tape, gradient) if tf.executing_eagerly() else lambda: True


def _while_alive(*objects: Any) -> Callable[[], bool]:
    references = list(map(weakref.ref, objects))
    return lambda: any(each() is not None for each in references)


class Reducer(reducer.Reducer):
    """It uses up the marks."""

    def _roles(self, variables: Sequence[Any]) -> list[Role]:
        marks = _marks.get(tf.compat.v1.get_default_graph(), {})
        return [
            Role.REDUCED if marks.pop(key_of(variable), lambda: False)() else role
            for variable, role in zip(variables, super()._roles(variables), strict=True)
        ]
