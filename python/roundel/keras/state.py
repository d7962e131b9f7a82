"""The elastic state of a Keras model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roundel.common.variables import VariablesState, check_fit, check_whole, is_variable
from roundel.keras import versions
from roundel.numpy import Array


class KerasState(VariablesState):
    """The optimizer is by default the model's. `backend` has no effect.

    Further models, layers, optimizers and variables among the keywords are restored in place too.
    """

    def __init__(self, model: Any, optimizer: Any = None, backend: Any = None, **kwargs: Any) -> None:
        if not model.built:
            raise ValueError(
                "the model has no weights yet; call model.build(input_shape) before making the state"
            )
        optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
        parts = {"model": model, "optimizer": optimizer}
        for name in [name for name, value in kwargs.items() if _has_variables(value)]:
            parts[name] = kwargs.pop(name)
        check_whole(_weights_of({title: part for title, part in parts.items() if part is not None}))
        self._titles = list(parts)
        vars(self).update(parts)
        super().__init__(**kwargs)

    def _parts(self) -> dict[str, Any]:
        return {title: part for title in self._titles if (part := getattr(self, title)) is not None}

    def _read(self) -> dict[str, Sequence[Any]]:
        return read_variables(self._parts())

    def _write(self, by_title: Mapping[str, list[Array]]) -> None:
        load_variables(self._parts(), by_title)


def _is_optimizer(part: Any) -> bool:
    return hasattr(part, "apply_gradients")


def _has_variables(value: Any) -> bool:
    is_of_keras = _is_optimizer(value) or hasattr(type(value), "trainable_weights")
    return not isinstance(value, type) and (is_of_keras or is_variable(value))


def _variables_of(part: Any) -> list[Any]:
    if _is_optimizer(part):
        return versions.variables_of_optimizer(part)
    return [part] if is_variable(part) else list(part.weights)


def _weights_of(parts: Mapping[str, Any]) -> list[Any]:
    return [each for part in parts.values() if not _is_optimizer(part) for each in _variables_of(part)]


def read_variables(parts: Mapping[str, Any]) -> dict[str, Sequence[Array]]:
    """For an optimizer, "TITLE trains" also has the places of its weights among those of the other parts."""
    values: dict[str, Sequence[Array]] = {}
    for title, part in parts.items():
        values[title] = versions.read(_variables_of(part))
        if _is_optimizer(part):
            values[f"{title} trains"] = [
                np.array(versions.places_of_trained(part, _weights_of(parts)), np.int64)
            ]
    return values


def load_variables(parts: Mapping[str, Any], values: Mapping[str, list[Array]]) -> None:
    weights = _weights_of(parts)
    for title, part in parts.items():
        given = values.get(title, [])
        if _is_optimizer(part) and f"{title} trains" in values:
            given = _match_optimizer(part, given, weights, values[f"{title} trains"][0])
        check_fit(title, _variables_of(part), given)
        versions.write(_variables_of(part), given)


def _match_optimizer(optimizer: Any, values: list[Array], weights: list[Any], trained: Array) -> list[Array]:
    """An optimizer makes most of its variables in its first step, which only one side may have taken."""
    count = len(versions.variables_of_optimizer(optimizer))
    if count < len(values):
        versions.build_optimizer(optimizer, [weights[place] for place in trained])
    if count <= len(values):
        return values
    fresh = optimizer.__class__.from_config(optimizer.get_config())
    before = versions.variables_of_optimizer(fresh)
    check_fit("optimizer", before, values)
    versions.write(before, values)
    versions.build_optimizer(
        fresh, [weights[place] for place in versions.places_of_trained(optimizer, weights)]
    )
    return versions.read(versions.variables_of_optimizer(fresh))
