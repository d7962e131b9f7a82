"""Tells Keras 3 from Keras 2, and reads and writes the variables of either."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from roundel.numpy import Array


def keras_in_use() -> Any:
    """TF_USE_LEGACY_KERAS decides, as it does for tf.keras. Without it, an import of tf_keras does."""
    choice = os.environ.get("TF_USE_LEGACY_KERAS")
    is_legacy = "tf_keras" in sys.modules if choice is None else choice in ("1", "true", "True")
    return importlib.import_module("tf_keras" if is_legacy else "keras")


def is_keras_2(keras: Any) -> bool:
    return not hasattr(keras, "ops")


def framework() -> Any:
    """Roundel's module for the back end."""
    backend = keras_in_use().backend.backend()
    if backend not in ("tensorflow", "torch"):
        raise ImportError(
            f"Roundel cannot train Keras on {backend}; set KERAS_BACKEND to tensorflow or torch"
        )
    return importlib.import_module(f"roundel.{backend}")


def in_v1_graph() -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and not tf.compat.v1.executing_eagerly_outside_functions()


def inner_of(optimizer: Any) -> Any:
    """Within a LossScaleOptimizer, or else the optimizer itself."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def variables_of_optimizer(optimizer: Any) -> list[Any]:
    """With the learning rate, which Keras 2 keeps apart. Keras 2 also takes optimizers of v1."""
    if optimizer is None:
        return []
    own = optimizer.variables if hasattr(optimizer, "variables") else optimizer.weights
    variables = list(own() if callable(own) else own)
    rate = getattr(optimizer, "learning_rate", None)
    if hasattr(rate, "assign") and all(rate is not each for each in variables):
        variables.insert(0, rate)
    return variables


def build_optimizer(optimizer: Any, trained: Sequence[Any]) -> None:
    # Only the legacy optimizers of Keras 2 have the first.
    inner = inner_of(optimizer)
    if hasattr(inner, "_create_all_weights"):
        inner._create_all_weights(list(trained))
    else:
        (optimizer if hasattr(optimizer, "stateless_apply") else inner).build(list(trained))


def places_of_trained(optimizer: Any, variables: Sequence[Any]) -> list[int]:
    """Of those that the optimizer has been built for, in its order."""
    inner = inner_of(optimizer)
    if hasattr(inner, "stateless_apply"):
        keys: list[Any] = list(map(id, variables))
        own = list(map(id, getattr(inner, "_trainable_variables", ())))
    else:
        keys = [getattr(each, "_unique_id", None) for each in variables]
        own = list(vars(inner).get("_index_dict") or vars(inner).get("_slots") or ())
    places = {key: place for place, key in enumerate(keys)}
    return [places[key] for key in own if key in places]


def read(variables: Sequence[Any]) -> list[Array]:
    """The arrays may share the variables' memory."""
    if in_v1_graph():
        return list(map(np.asarray, keras_in_use().backend.batch_get_value(variables)))
    return [np.asarray(variable.numpy()) for variable in variables]


def write(variables: Sequence[Any], values: Sequence[Array]) -> None:
    pairs = list(zip(variables, values, strict=True))
    if in_v1_graph():
        keras_in_use().backend.batch_set_value(pairs)
        return
    for variable, value in pairs:
        variable.assign(value)
