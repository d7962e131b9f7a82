"""Elastic training with TensorFlow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from roundel.common import elastic
from roundel.common.elastic import ObjectState as ObjectState
from roundel.common.variables import VariablesState, check_fit, check_whole, is_variable
from roundel.numpy import Array
from roundel.tensorflow import errors

if TYPE_CHECKING:
    from roundel.keras.state import KerasState as TensorFlowKerasState  # noqa: F401


def run(func: Callable[..., Any]) -> Callable[..., Any]:
    """That of roundel.common.elastic, which also recovers from a collective's UnknownError."""
    return elastic.run(func, errors.aborts_as_roundels)


class TensorFlowState(VariablesState):
    """By default the global variables, which in a v1 graph must have been initialised in the session.

    Variables among the keywords are restored in place too.
    """

    def __init__(self, variables: Iterable[Any] | None = None, session: Any = None, **kwargs: Any) -> None:
        self.variables = list(tf.compat.v1.global_variables() if variables is None else variables)
        self.session = session or tf.compat.v1.get_default_session()
        if self.session is None and not tf.executing_eagerly():
            raise ValueError("in a v1 graph, TensorFlowState needs the session; pass session=")
        for name, value in list(kwargs.items()):
            if is_variable(value):
                setattr(self, name, kwargs.pop(name))
                self.variables += [] if any(each is value for each in self.variables) else [value]
            elif hasattr(value, "apply_gradients") or hasattr(type(value), "trainable_weights"):
                raise ValueError(f"`{name}` would be replaced by a copy; use TensorFlowKerasState for it")
        check_whole(self.variables)
        super().__init__(**kwargs)

    def _read(self) -> dict[str, Sequence[Any]]:
        if self.session is not None:
            return {"variables": self.session.run(self.variables)}
        return {"variables": [tf.convert_to_tensor(variable) for variable in self.variables]}

    def _write(self, by_title: Mapping[str, list[Array]]) -> None:
        values = by_title.get("variables", [])
        check_fit("variables", self.variables, values)
        if self.session is None:
            for variable, value in zip(self.variables, values, strict=True):
                variable.assign(value)
            return
        # The graph may be final, so each initialiser is fed in place of a new op.
        initializers = [variable.initializer for variable in self.variables]
        self.session.run(
            initializers, {op.inputs[1]: value for op, value in zip(initializers, values, strict=True)}
        )


def __getattr__(name: str) -> Any:
    if name == "TensorFlowKerasState":
        from roundel.keras.state import KerasState

        return KerasState
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
