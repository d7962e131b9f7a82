"""A v1 optimizer that steps on the gradients of all ranks."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from roundel.common import arguments, process_sets, session
from roundel.common.basics import Adasum, Average
from roundel.common.drift_watch import watch_of
from roundel.common.gradient_lists import Terms
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.tensorflow import bridge, drift, mpi_ops
from roundel.tensorflow.compression import Compression
from roundel.tensorflow.reducer import Reducer
from roundel.tensorflow.tensors import Tensor

_plain = tf.autograph.experimental.do_not_convert


class _Wrapper(tf.compat.v1.train.Optimizer):
    def __init__(self, optimizer: Any, name: str | None, use_locking: bool, terms: Terms) -> None:
        super().__init__(use_locking, name or f"Distributed{type(optimizer).__name__}")
        self._optimizer = optimizer
        self._reducer = Reducer(terms)

    def register_local_var(self, var: Any) -> None:
        """Its gradient is not reduced."""
        self._reducer.register_local(var)

    def get_slot(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.get_slot(*args, **kwargs)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()

    def variables(self) -> Any:
        return self._optimizer.variables()


class _Distributed(_Wrapper):
    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, Any]]:
        pairs = self._optimizer.compute_gradients(*args, **kwargs)
        variables = [pair[1] for pair in pairs]
        return list(zip(self._reducer.reduce([pair[0] for pair in pairs], variables), variables, strict=True))

    @_plain
    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Any]], global_step: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        given = list(grads_and_vars)
        variables = [variable for _, variable in given]
        gradients = self._reducer.complete([gradient for gradient, _ in given], variables)
        pairs = list(zip(gradients, variables, strict=True))
        return self._reducer.when_due(
            gradients,
            lambda: self._optimizer.apply_gradients(pairs, global_step, *args, **kwargs),
            lambda: None if global_step is None else global_step.assign_add(1),
        )


class _DistributedByAdasum(_Wrapper):
    """Steps locally, and then combines how far each rank has moved."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._progress = _Progress()

    def compute_gradients(self, *args: Any, **kwargs: Any) -> Any:
        return self._optimizer.compute_gradients(*args, **kwargs)

    @_plain
    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Any]], *args: Any, **kwargs: Any) -> Any:
        pairs, terms, progress = list(grads_and_vars), self._reducer.terms, self._progress
        trained = [variable for gradient, variable in pairs if gradient is not None]
        shared = [
            v for v, is_local in zip(trained, self._reducer.are_local(trained), strict=True) if not is_local
        ]
        if not shared or not process_sets.has_peers(terms.process_set):
            return self._optimizer.apply_gradients(pairs, *args, **kwargs)
        name = bridge.name_for(None, "steps")

        def note(*values: Tensor) -> list[bool]:
            # The memory of a reference variable is written in place.
            progress.starts = progress.starts or [tf.raw_ops.DeepCopy(x=value) for value in values]
            return [True]

        def combine(*values: Tensor) -> list[Tensor]:
            progress.passes += 1
            if progress.passes < terms.passes_per_step:
                return list(values)
            starts = progress.starts
            progress.forget_generation()
            moves = [value - start for value, start in zip(values, starts, strict=True)]
            moves = mpi_ops.allreduce_named(
                moves, name, Adasum, (1, 1), terms.compression, terms.process_set, (terms.device_dense, "")
            )
            drift.count(watch_of(terms.process_set, name), shared, starts)
            return [start + move for start, move in zip(starts, moves, strict=True)]

        noted = bridge.local(note, [each.read_value() for each in shared], [tf.TensorSpec((), tf.bool)])
        with tf.control_dependencies(noted):
            stepped = self._optimizer.apply_gradients(pairs, *args, **kwargs)
        with tf.control_dependencies([stepped]):
            values = [each.read_value() for each in shared]
        results = bridge.collective(combine, values, values)
        return tf.group([each.assign(result) for each, result in zip(shared, results, strict=True)])


class _Progress:
    """Of the local steps since the ranks last agreed."""

    def __init__(self) -> None:
        self.forget_generation()
        session.dependants.add(self)

    def forget_generation(self) -> None:
        self.starts: list[Tensor] = []
        self.passes = 0


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Takes a v1 optimizer or one of Keras. It reduces the gradients that it computes, or else applies.

    `groups` has no effect, since all gradients travel as one group.
    """
    if op == Adasum and average_aggregated_gradients:
        raise ValueError("Adasum combines steps and not gradients; drop average_aggregated_gradients")
    arguments.read_groups(num_groups, groups)
    terms = Terms(
        op=op,
        predivide=gradient_predivide_factor,
        compression=compression,
        process_set=process_set,
        sparse_as_dense=sparse_as_dense,
        passes_per_step=backward_passes_per_step,
        averages_passes=average_aggregated_gradients,
        scales_local=scale_local_gradients,
        device_dense=device_dense,
        device_sparse=device_sparse,
    )
    if isinstance(optimizer, _Wrapper):
        raise ValueError("this optimizer is distributed already; wrap it once")
    if isinstance(optimizer, tf.compat.v1.train.Optimizer):
        return (_DistributedByAdasum if op == Adasum else _Distributed)(optimizer, name, use_locking, terms)
    from roundel.keras.optimizer import copy_unless_built, distribute

    return distribute(copy_unless_built(optimizer), terms)
