"""Optimizers of Keras 3 and Keras 2 that step on the gradients of all ranks."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from roundel.common import arguments
from roundel.common.basics import Average, Sum
from roundel.common.gradient_lists import ListReducer, Terms
from roundel.keras.versions import inner_of


class _Reduction:
    """An optimizer's part that is Roundel's. Keras neither tracks nor saves an object of this kind."""

    def __init__(self, reducer: ListReducer) -> None:
        self.reducer = reducer
        self.is_done = False  # By the LossScaleOptimizer around it.


class _Distributed:
    """Goes ahead of the optimizer's class."""

    _make_reducer: Callable[[], ListReducer]

    @property
    def _reduction(self) -> _Reduction:
        """Late, so that an instance from from_config() has one too."""
        if "_own_reduction" not in vars(self):
            vars(self)["_own_reduction"] = _Reduction(self._make_reducer())
        reduction: _Reduction = vars(self)["_own_reduction"]
        return reduction

    # Keras saves whichever class this gives, so a saved model does not know of Roundel.
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self).__bases__[1]

    def register_local_var(self, var: Any) -> None:
        """Its gradient is not reduced."""
        self._reduction.reducer.register_local(var)


class _OfKeras3(_Distributed):
    """It never computes gradients, so it reduces those that it is to apply."""

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        base: Any = super()
        if self._reduction.is_done:
            base.apply(grads, trainable_variables)
        else:
            _reduce_and_apply(self, base.apply, grads, trainable_variables)


def _reduce_and_apply(
    optimizer: Any, apply: Callable[..., Any], gradients: Sequence[Any], variables: Sequence[Any] | None
) -> None:
    inner = inner_of(optimizer)
    reducer = inner._reduction.reducer
    known = optimizer._trainable_variables if variables is None else list(variables)
    if len(gradients) != len(known) or len(known) == 0:
        apply(gradients, variables)  # Keras words what is wrong.
        return
    if reducer.terms.passes_per_step > 1 and not optimizer.built:
        optimizer.build(known)
    reduced = reducer.reduce(gradients, known)

    def step() -> None:
        inner._reduction.is_done = True
        try:
            apply(reduced, known)
        finally:
            inner._reduction.is_done = False

    def count() -> None:
        inner._iterations.assign_add(1)

    reducer.when_due(reduced, step, count)


@functools.cache
def _reduce_before_loss_scaling(scaling: Any) -> None:
    """compile() puts a LossScaleOptimizer around ours, which would skip a step on one rank's overflow."""
    apply = scaling.apply

    @functools.wraps(apply)
    def apply_reduced(
        self: Any, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None
    ) -> None:
        if isinstance(self.inner_optimizer, _Distributed):
            _reduce_and_apply(self, functools.partial(apply, self), grads, trainable_variables)
        else:
            apply(self, grads, trainable_variables)

    scaling.apply = apply_reduced


class _OfKeras2(_Distributed):
    iterations: Any

    def _reduced(self, pairs: Sequence[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        variables = [pair[1] for pair in pairs]
        reduced = self._reduction.reducer.reduce([pair[0] for pair in pairs], variables)
        return list(zip(reduced, variables, strict=True))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Any]], *args: Any, **kwargs: Any) -> Any:
        base: Any = super()
        pairs, iterations = list(grads_and_vars), self.iterations
        return self._reduction.reducer.when_due(
            [pair[0] for pair in pairs],
            lambda: base.apply_gradients(pairs, *args, **kwargs),
            lambda: iterations.assign_add(1),
        )


class _OfKeras2Current(_OfKeras2):
    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        base: Any = super()
        return self._reduced(base.compute_gradients(*args, **kwargs))


class _OfKeras2Legacy(_OfKeras2):
    def _compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        base: Any = super()
        return self._reduced(base._compute_gradients(*args, **kwargs))

    def get_gradients(self, loss: Any, params: Any) -> list[Any]:
        base: Any = super()
        variables = sys.modules["tensorflow"].nest.flatten(params)
        return self._reduction.reducer.reduce(base.get_gradients(loss, params), variables)


def _kind_of(optimizer: Any) -> type[_Distributed]:
    if not isinstance(optimizer, type) and hasattr(optimizer, "get_config"):
        if hasattr(optimizer, "stateless_apply"):
            return _OfKeras3
        if hasattr(optimizer, "_compute_gradients"):
            return _OfKeras2Legacy
        if hasattr(optimizer, "compute_gradients"):
            return _OfKeras2Current
    raise TypeError(
        f"DistributedOptimizer got {arguments.describe(optimizer)}, and wants an instance of a Keras "
        "optimizer, as in: DistributedOptimizer(keras.optimizers.SGD(0.1))"
    )


def copy_unless_built(optimizer: Any) -> Any:
    """One that has variables for a model is given back, since a copy would lack its state."""
    inner = inner_of(optimizer)
    _kind_of(inner)
    attributes = vars(inner)
    if any(attributes.get(name) for name in ("built", "_built", "_slots")):
        return optimizer
    copy = optimizer.__class__.from_config(optimizer.get_config())
    # The config leaves these out.
    vars(inner_of(copy)).update(
        {name: value for name, value in attributes.items() if name.startswith("_exclude_from_weight_decay")}
    )
    return copy


def distribute(optimizer: Any, terms: Terms, local_layers: Any = None) -> Any:
    """Changes the optimizer itself, and gives it back."""
    inner = inner_of(optimizer)
    kind, module = _kind_of(inner), "roundel.tensorflow.reducer"
    if terms.op not in (Average, Sum):
        raise ValueError("a Keras optimizer takes op=Average or op=Sum")
    if kind is _OfKeras3:
        keras = sys.modules["keras"]
        _reduce_before_loss_scaling(keras.optimizers.LossScaleOptimizer)
        on_torch = keras.backend.backend() == "torch"
        module = "roundel.keras.torch_reducer" if on_torch else "roundel.tensorflow.taped"
    # One that is distributed already, as after load_model, takes the new terms.
    base = inner.__class__
    members = {
        "__module__": base.__module__,
        "_make_reducer": staticmethod(functools.partial(importlib.import_module(module).Reducer, terms)),
    }
    vars(object)["__class__"].__set__(inner, type(base)(base.__name__, (kind, base), members))
    vars(inner).pop("_own_reduction", None)
    inner._reduction.reducer.register_local_layers(local_layers)
    if inner is not optimizer:
        vars(optimizer)["register_local_var"] = inner.register_local_var
    return optimizer
