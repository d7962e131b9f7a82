"""The elastic state of a Keras model."""

from collections.abc import Sequence
from typing import Any

from roundel.common.variables import VariablesState, check_fit
from roundel.keras import versions
from roundel.numpy import Array


class KerasState(VariablesState):
    """The optimizer is by default the model's. `backend` has no effect."""

    def __init__(self, model: Any, optimizer: Any = None, backend: Any = None, **kwargs: Any) -> None:
        if not model.built:
            raise ValueError(
                "the model has no weights yet; call model.build(input_shape) before making the state"
            )
        self.model = model
        self.optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
        super().__init__(**kwargs)

    def _read(self) -> dict[str, Sequence[Any]]:
        return read_variables(self.model, self.optimizer)

    def _write(self, title: str, values: list[Array]) -> None:
        load_variables(self.model, self.optimizer, title, values)


def read_variables(model: Any, optimizer: Any) -> dict[str, Sequence[Array]]:
    return {
        "model": versions.read(model.weights),
        "optimizer": versions.read(versions.variables_of_optimizer(optimizer)),
    }


def load_variables(model: Any, optimizer: Any, title: str, values: list[Array]) -> None:
    """The reverse, for one of the titles."""
    if title == "optimizer":
        values = _match_optimizer(model, optimizer, values)
    variables = model.weights if title == "model" else versions.variables_of_optimizer(optimizer)
    check_fit(title, variables, values)
    versions.write(variables, values)


def _match_optimizer(model: Any, optimizer: Any, values: list[Array]) -> list[Array]:
    """An optimizer makes most of its variables in its first step, which only one side may have taken."""
    count = len(versions.variables_of_optimizer(optimizer))
    if optimizer is None or count == len(values):
        return values
    if count < len(values):
        versions.build_optimizer(model, optimizer)
        return values
    fresh = optimizer.__class__.from_config(optimizer.get_config())
    before = versions.variables_of_optimizer(fresh)
    check_fit("optimizer", before, values)
    versions.write(before, values)
    versions.build_optimizer(model, fresh)
    return versions.read(versions.variables_of_optimizer(fresh))
