"""Reduces a list of TensorFlow's gradients, eagerly or in a graph."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from roundel.common.gradient_lists import ListReducer, key_of
from roundel.common.process_sets import id_of
from roundel.tensorflow import bridge, mpi_ops, rank_ops, slices
from roundel.tensorflow.tensors import Tensor


@contextlib.contextmanager
def _control_flow_v1() -> Iterator[None]:
    """That of v2 cannot assign to a reference variable. A function has it all the same."""
    if tf.compat.v1.control_flow_v2_enabled() and not tf.inside_function():
        tf.compat.v1.disable_control_flow_v2()
        try:
            yield
        finally:
            tf.compat.v1.enable_control_flow_v2()
    else:
        yield


class Reducer(ListReducer):
    @tf.autograph.experimental.do_not_convert
    def when_due(self, gradients: Sequence[Any], apply: Callable[[], Any], skip: Callable[[], Any]) -> Any:
        if self.terms.passes_per_step == 1 or tf.executing_eagerly():
            return super().when_due(gradients, apply, skip)

        def finished(branch: Callable[[], Any]) -> Tensor:
            with tf.control_dependencies([each for each in tf.nest.flatten(branch()) if each is not None]):
                return tf.identity(True)

        parts = [each.values if slices.is_sparse(each) else each for each in gradients]
        with tf.control_dependencies(list(filter(tf.is_symbolic_tensor, parts))):
            (is_due,) = bridge.local(lambda: [self._passes == 0], [], [tf.TensorSpec((), tf.bool)])
        with _control_flow_v1():
            return tf.group(tf.cond(is_due, lambda: finished(apply), lambda: finished(skip)))

    @tf.autograph.experimental.do_not_convert
    def reduce(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        return super().reduce(gradients, variables)

    def _reduce(self, gradients: list[Any], variables: list[Any]) -> list[Any]:
        if self.terms.sparse_as_dense:
            gradients = [
                slices.as_dense(gradient, variable) if slices.is_sparse(gradient) else gradient
                for gradient, variable in zip(gradients, variables, strict=True)
            ]
        gradients = [each if slices.is_sparse(each) else tf.convert_to_tensor(each) for each in gradients]
        keys, roles = list(map(key_of, variables)), self._roles(variables)
        name = bridge.name_for(None, "gradients")
        if self.terms.passes_per_step == 1 or tf.executing_eagerly():
            return self._take_pass(gradients, keys, roles, name)
        are_sparse = list(map(slices.is_sparse, gradients))

        def take_pass(*parts: Tensor) -> list[Tensor]:
            rest = iter(parts)
            eager = [tf.IndexedSlices(next(rest), next(rest)) if each else next(rest) for each in are_sparse]
            return slices.take_apart(self._take_pass(eager, keys, roles, name))

        parts = bridge.collective(take_pass, slices.take_apart(gradients), slices.specs_of(gradients))
        return slices.put_together(parts, gradients)

    def _is_eager(self) -> bool:
        return bool(tf.executing_eagerly())

    def _size(self) -> Tensor:
        return rank_ops.size_op(id_of(self.terms.process_set))

    def _allreduce(self, gradients: list[Any], name: str | None) -> list[Any]:
        terms = self.terms
        factors, devices = (1 / terms.predivide, terms.predivide), (terms.device_dense, terms.device_sparse)
        return mpi_ops.allreduce_named(
            gradients, name, terms.op, factors, terms.compression, terms.process_set, devices
        )

    def _add(self, total: Any | None, gradient: Any) -> Any:
        if total is None:
            return gradient
        if slices.is_sparse(total) and slices.is_sparse(gradient):
            indices = tf.concat([tf.cast(total.indices, gradient.indices.dtype), gradient.indices], 0)
            return tf.IndexedSlices(
                tf.concat([total.values, gradient.values], 0), indices, gradient.dense_shape
            )
        dense, other = (gradient, total) if slices.is_sparse(total) else (total, gradient)
        return dense + (slices.as_dense(other, dense) if slices.is_sparse(other) else other)

    def _divide(self, gradient: Any, divisor: Any) -> Any:
        return slices.divide(gradient, divisor)

    def _zeros(self, gradient: Any) -> Any:
        if slices.is_sparse(gradient):
            return tf.IndexedSlices(gradient.values[:0], gradient.indices[:0], gradient.dense_shape)
        return tf.zeros_like(gradient)
