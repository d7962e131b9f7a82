"""Optimizers of Keras 3 and Keras 2 that step on the gradients of all ranks."""

import functools
import importlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from roundel.common import arguments
from roundel.common.basics import Average, Sum
from roundel.common.gradient_lists import ListReducer, Terms, key_of
from roundel.keras.versions import inner_of, keras_in_use

_Apply = Callable[[list[Any]], Any]


class _Reduction:
    """An optimizer's part that is Roundel's. Keras neither tracks nor saves an object of this kind."""

    def __init__(self, reducer: ListReducer) -> None:
        self.reducer = reducer
        # By key_of a slot, such as a momentum: the weight that it is for.
        self.weights: dict[int, Any] = {}
        self.is_done = (
            False  # While reduced gradients are applied, perhaps by a LossScaleOptimizer around it.
        )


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

    def _add_slot_by(self, add: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        slot = add(*args, **kwargs)
        weight = next(iter(inspect.signature(add).bind(*args, **kwargs).arguments.values()))
        self._reduction.weights[key_of(slot)] = weight
        return slot


def _step(inner: Any, gradients: Sequence[Any], variables: Sequence[Any], apply: _Apply) -> Any:
    """Reduces the gradients that have not been, and calls `apply` on them if this pass ends a step."""
    reduction = inner._reduction
    reduced = reduction.reducer.complete(gradients, variables)
    # Keras 2 makes it when it is first asked for, which must not be within a tf.cond.
    iterations = inner._iterations if isinstance(inner, _OfKeras3) else inner.iterations

    def apply_reduced() -> Any:
        reduction.is_done = True
        try:
            return apply(reduced)
        finally:
            reduction.is_done = False

    return reduction.reducer.when_due(reduced, apply_reduced, lambda: iterations.assign_add(1))


def _apply_of_keras_3(
    optimizer: Any,
    apply: Callable[..., Any],
    grads: Sequence[Any],
    trainable_variables: Sequence[Any] | None = None,
) -> None:
    inner = inner_of(optimizer)
    variables = optimizer._trainable_variables if trainable_variables is None else list(trainable_variables)
    if inner._reduction.is_done or len(grads) != len(variables) or len(variables) == 0:
        apply(grads, trainable_variables)  # Keras words what is wrong.
        return
    if inner._reduction.reducer.terms.passes_per_step > 1 and not optimizer.built:
        optimizer.build(variables)
    _step(inner, grads, variables, lambda reduced: apply(reduced, variables))


def _apply_of_keras_2(
    optimizer: Any,
    apply: Callable[..., Any],
    /,
    grads_and_vars: Iterable[tuple[Any, Any]],
    *args: Any,
    **kwargs: Any,
) -> Any:
    inner, pairs = inner_of(optimizer), list(grads_and_vars)
    if inner._reduction.is_done:
        return apply(pairs, *args, **kwargs)
    variables = [variable for _, variable in pairs]
    return _step(
        inner,
        [gradient for gradient, _ in pairs],
        variables,
        lambda reduced: apply(list(zip(reduced, variables, strict=True)), *args, **kwargs),
    )


@functools.cache
def _reduce_before_loss_scaling(scaling: type, method: str, instead: Callable[..., Any]) -> None:
    """compile() puts a LossScaleOptimizer around ours, which would skip a step on one rank's overflow."""
    apply = getattr(scaling, method)

    @functools.wraps(apply)
    def apply_reduced(self: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.inner_optimizer, _Distributed):
            return instead(self, functools.partial(apply, self), *args, **kwargs)
        return apply(self, *args, **kwargs)

    setattr(scaling, method, apply_reduced)


class _OfKeras3(_Distributed):
    """It never computes gradients, so it reduces those that it is to apply."""

    _iterations: Any

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        base: Any = super()
        _apply_of_keras_3(self, base.apply, grads, trainable_variables)

    def add_variable_from_reference(self, *args: Any, **kwargs: Any) -> Any:
        base: Any = super()
        return self._add_slot_by(base.add_variable_from_reference, *args, **kwargs)


class _OfKeras2(_Distributed):
    """It reduces the gradients that it computes, so that the program can clip the mean."""

    def _reduced(self, pairs: Sequence[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        variables = [pair[1] for pair in pairs]
        reduced = self._reduction.reducer.reduce([pair[0] for pair in pairs], variables)
        return list(zip(reduced, variables, strict=True))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Any]], *args: Any, **kwargs: Any) -> Any:
        base: Any = super()
        return _apply_of_keras_2(self, base.apply_gradients, grads_and_vars, *args, **kwargs)


class _OfKeras2Current(_OfKeras2):
    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        base: Any = super()
        return self._reduced(base.compute_gradients(*args, **kwargs))

    def add_variable_from_reference(self, *args: Any, **kwargs: Any) -> Any:
        base: Any = super()
        return self._add_slot_by(base.add_variable_from_reference, *args, **kwargs)


class _OfKeras2Legacy(_OfKeras2):
    def _compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        base: Any = super()
        return self._reduced(base._compute_gradients(*args, **kwargs))

    def add_slot(self, *args: Any, **kwargs: Any) -> Any:
        base: Any = super()
        return self._add_slot_by(base.add_slot, *args, **kwargs)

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


def without_local(optimizer: Any, variables: Sequence[Any], local: Iterable[Any]) -> list[Any]:
    """Leaves out `local`, those that are local to the optimizer, and its slots for either."""
    inner, keys = inner_of(optimizer), set(map(key_of, local))
    weights = variables
    if isinstance(inner, _Distributed):
        weights = [inner._reduction.weights.get(key_of(each), each) for each in variables]
        keys.update(map(key_of, itertools.compress(weights, inner._reduction.reducer.are_local(weights))))
    return [
        one
        for one, weight in zip(variables, weights, strict=True)
        if keys.isdisjoint(map(key_of, (one, weight)))
    ]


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
        _reduce_before_loss_scaling(keras.optimizers.LossScaleOptimizer, "apply", _apply_of_keras_3)
        module = "roundel.keras.torch_reducer" if keras.backend.backend() == "torch" else module
    else:
        keras = sys.modules.get("tf_keras") or keras_in_use()
        for scaling in keras.mixed_precision.LossScaleOptimizer.__subclasses__():  # One for each family.
            _reduce_before_loss_scaling(scaling, "apply_gradients", _apply_of_keras_2)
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
