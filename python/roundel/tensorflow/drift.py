"""Counts a reduction for the check for drift, at a point where no op writes the weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from roundel.common.drift_watch import Watch, fingerprint
from roundel.common.gradient_lists import name_of, tensor_of
from roundel.tensorflow import bridge, slices
from roundel.tensorflow.tensors import Tensor

# Modules. One that is made while a function is traced comes from the second, and one that casts from Keras 2.
_PLAIN_VARIABLES = ("tensorflow.python.ops.", "tensorflow.python.eager.", "tf_keras.", "keras.")


def _can_watch(variable: Any) -> bool:
    """A library's own kind of variable may hold only the rows of this rank's batch."""
    inner = tensor_of(variable)
    return (
        isinstance(inner, tf.Variable)
        and type(inner).__module__.startswith(_PLAIN_VARIABLES)
        and bool(variable.trainable and inner.shape.is_fully_defined())
    )


def count(watch: Watch, variables: Sequence[Any], values: Sequence[Any] | None = None) -> None:
    """Eagerly. The values are the variables' own, unless they are given."""

    def fingerprints() -> list[tuple[str, int]]:
        pairs = zip(variables, map(tensor_of, variables) if values is None else values, strict=True)
        return [(name_of(each), fingerprint(value.numpy())) for each, value in pairs if _can_watch(each)]

    owner = next((each for each in map(tensor_of, variables) if isinstance(each, tf.Variable)), None)
    if owner is not None:
        watch.count_step(owner, fingerprints)


def watching(
    watch: Watch, variables: Sequence[Any], reduce: Callable[[], list[Any]], has_reduced: Callable[[], bool]
) -> list[Any]:
    """Gives what `reduce` does. `has_reduced` is called after it: in a graph, with its first collective."""

    def count_if_reduced() -> None:
        if has_reduced():
            count(watch, variables)

    if tf.executing_eagerly():
        gradients = reduce()
        count_if_reduced()
        return gradients
    variables = list(filter(_can_watch, variables))
    if not variables or not watch.is_on() or tf.distribute.has_strategy():
        with bridge.followed_by(has_reduced):
            return reduce()
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return _in_v1_graph(watch, variables, reduce, has_reduced)
    # Weight decay needs no gradient, so it could run during the check. A function keeps the order of the ops
    # that take a variable's handle.
    fence = functools.partial(tf.raw_ops.IdentityN, input=[tensor_of(each).handle for each in variables])
    with tf.control_dependencies(fence()[:1]), bridge.followed_by(count_if_reduced):
        gradients = reduce()
    with tf.control_dependencies(list(map(slices.values_of, gradients))):
        fence()
    return gradients


def _in_v1_graph(
    watch: Watch, variables: Sequence[Any], reduce: Callable[[], list[Any]], has_reduced: Callable[[], bool]
) -> list[Any]:
    """Only the session can read the weights, which it does when they are needed."""

    def count_unless_due() -> bool:
        if not has_reduced():
            return False
        if watch.is_due():
            return True
        count(watch, variables)
        return False

    def count_with(*values: Tensor) -> list[bool]:
        count(watch, variables, values)
        return [True]

    def check() -> Tensor:
        values = [tf.stop_gradient(tensor_of(each).read_value()) for each in variables]
        return bridge.collective(count_with, values, [tf.TensorSpec((), tf.bool)])[0]

    with bridge.followed_by(count_unless_due, gives_result=True) as are_due:
        gradients = reduce()
    with bridge.control_flow_v1():
        checked = tf.cond(are_due[0], check, lambda: tf.constant(False))
    with tf.control_dependencies([checked]):
        return [each if slices.is_sparse(each) else tf.identity(each) for each in gradients]
