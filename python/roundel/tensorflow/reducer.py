"""Reduces a list of TensorFlow's gradients, eagerly or in a graph."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import tensorflow as tf

from roundel.common.basics import Sum
from roundel.common.drift_watch import watch_of
from roundel.common.gradient_lists import (
    ListReducer,
    Plan,
    Role,
    Terms,
    advising_on_mismatch,
    name_of,
    tensor_of,
)
from roundel.common.process_sets import id_of
from roundel.tensorflow import bridge, drift, errors, marks, mpi_ops, rank_ops, slices, xla
from roundel.tensorflow.tensors import Tensor, is_on_gpu

_plain = tf.autograph.experimental.do_not_convert
_Work = Callable[[list[Any], Plan], list[Any]]


class Reducer(ListReducer):
    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        # Whether reduce() has counted the pass whose gradients are applied next.
        self._is_ahead = False
        self._elements_by_hand = marks.elements_by_hand

    @_plain
    def reduce(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        return self._on_present(self._reduce, gradients, variables)

    @_plain
    def complete(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        return self._on_present(self._complete, gradients, variables)

    @_plain
    def when_due(self, gradients: Sequence[Any], apply: Callable[[], Any], skip: Callable[[], Any]) -> Any:
        def is_due() -> list[bool]:
            self._is_ahead = False
            return [self._passes == 0]

        def finished(branch: Callable[[], Any]) -> Tensor:
            with tf.control_dependencies([each for each in tf.nest.flatten(branch()) if each is not None]):
                return tf.identity(True)

        if self.terms.passes_per_step == 1 or tf.executing_eagerly():
            return apply() if is_due()[0] else skip()
        with tf.control_dependencies(list(filter(tf.is_symbolic_tensor, map(slices.values_of, gradients)))):
            (condition,) = bridge.local(is_due, [], [tf.TensorSpec((), tf.bool)])
        with bridge.control_flow_v1():
            return tf.group(tf.cond(condition, lambda: finished(apply), lambda: finished(skip)))

    def forget_generation(self) -> None:
        super().forget_generation()
        self._is_ahead = False

    def _reduce(self, gradients: list[Any], plan: Plan) -> list[Any]:
        def take_pass(gradients: list[Any], plan: Plan) -> list[Any]:
            self._is_ahead = self.terms.passes_per_step > 1
            return self._take_pass(gradients, plan)

        def renew_marks() -> list[bool]:
            for mark in made:
                mark.renew()
            return [True]

        made: list[marks.Mark] = []
        results = self._run(take_pass, gradients, plan, self.terms.passes_per_step > 1, renew_marks)
        made += [
            marks.Mark(self, variable, result, role is Role.LOCAL)
            for variable, result, role in zip(plan.variables, results, plan.roles, strict=True)
            if isinstance(tensor_of(variable), tf.Variable)
        ]
        if Role.SHARED not in plan.roles and tf.inside_function() and not xla.is_compiling():
            bridge.local(renew_marks, [], [tf.TensorSpec((), tf.bool)])  # No collective does it.
        return results

    def _complete(self, gradients: list[Any], plan: Plan) -> list[Any]:
        """Passes over those that are known to be reduced without a look at their values."""
        found = marks.find(plan.variables)
        shared = {i: mark for i, mark in found.items() if not self._is_exempt(mark, plan.roles[i])}
        known = {i for i in found if i not in shared and found[i].is_at_hand(gradients[i])}
        # A sum of a tape's passes may also have some that were not reduced.
        is_counted = self.terms.passes_per_step == 1 or (
            len(found) == len(gradients) and all(mark.reducer() is self for mark in found.values())
        )
        if is_counted and marks.come_from([gradients[i] for i in shared], list(shared.values())):
            known.update(shared)
        elif is_counted and xla.is_compiling():  # It cannot look.
            known.update(i for i, mark in found.items() if mark.is_fresh or mark.is_at_hand(gradients[i]))
        for i in known:
            found[i].is_applied, found[i].is_fresh = True, False
        if is_counted and len(known) == len(gradients):
            return gradients
        roles = [Role.REDUCED if i in known else role for i, role in enumerate(plan.roles)]
        looks = len(known) < len(found) or self.terms.passes_per_step > 1 or self.terms.op == Sum
        unwatched = found.keys() - shared.keys()
        return self._run(self._settle, gradients, plan._replace(roles=roles), looks, unwatched=unwatched)

    def _is_exempt(self, mark: marks.Mark, role: Role) -> bool:
        """Whether the program has said that this gradient is not for all of the optimizer's ranks."""
        return mark.is_local or role is Role.LOCAL or mark.process_set is not self.terms.process_set

    def _settle(self, gradients: list[Any], plan: Plan) -> list[Any]:
        """Reduces all but those that a reduction may have made, and that are equal on all ranks."""
        if not tf.executing_eagerly():
            return self._take_pass(gradients, plan)
        fresh = marks.use_up(marks.find(plan.variables))
        if not self._is_ahead:
            gradients = self._accumulate(gradients, plan)
        if self._passes or not self._has_peers():
            return gradients
        roles = [
            Role.REDUCED if i in fresh and self._is_exempt(fresh[i], role) else role
            for i, role in enumerate(plan.roles)
        ]
        shared = {i: gradients[i] for i, role in enumerate(roles) if role is Role.SHARED}
        for i in self._find_reduced(shared, fresh, plan):
            roles[i] = Role.REDUCED
        return self._combine(gradients, plan._replace(roles=roles))

    def _find_reduced(self, shared: dict[int, Any], fresh: dict[int, marks.Mark], plan: Plan) -> list[int]:
        """To average a dense gradient twice only takes time, but to sum it twice gives a wrong one."""
        if self.terms.op == Sum:
            elements = sum(slices.values_of(each).shape.num_elements() for each in shared.values())
            by_hand = marks.elements_by_hand - self._elements_by_hand >= max(elements, 1)
            self._elements_by_hand = marks.elements_by_hand
            suspects = [each if by_hand or i in fresh else None for i, each in shared.items()]
        elif fresh.keys() & shared.keys():
            # From a GPU, the copy for the comparison would take longer.
            suspects = [
                each if i in fresh and (slices.is_sparse(each) or not is_on_gpu(each)) else None
                for i, each in shared.items()
            ]
        else:
            suspects = []
        if not suspects:
            return []
        with errors.as_tensorflows(), advising_on_mismatch():
            are_equal = marks.are_equal_everywhere(suspects, plan.name, self.terms.process_set)
        for i, is_equal in zip(shared, are_equal, strict=True):
            if self.terms.op == Sum and not is_equal and i in fresh and fresh[i].is_held():
                raise tf.errors.InvalidArgumentError(
                    None,
                    None,
                    f"the gradient of {name_of(plan.variables[i])} has been reduced already, yet the one to "
                    "apply differs between the ranks, and op=Sum could count it twice. Distribute either "
                    "the tape or the optimizer, and change a gradient alike on all ranks once it is reduced",
                )
        all_are = all(are_equal)
        return [
            i for i, is_equal in zip(shared, are_equal, strict=True) if all_are or (is_equal and i in fresh)
        ]

    def _run(
        self,
        work: _Work,
        gradients: list[Any],
        plan: Plan,
        needs_values: bool,
        after_reduction: Callable[[], object] = lambda: None,
        unwatched: Container[int] = (),
    ) -> list[Any]:
        """With `needs_values`, a graph calls `work` at each run."""
        if self.terms.sparse_as_dense:
            gradients = [
                slices.as_dense(gradient, variable) if slices.is_sparse(gradient) else gradient
                for gradient, variable in zip(gradients, plan.variables, strict=True)
            ]
        gradients = [each if slices.is_sparse(each) else tf.convert_to_tensor(each) for each in gradients]
        plan = plan._replace(name=bridge.name_for(None, "gradients"))
        are_sparse = list(map(slices.is_sparse, gradients))

        def on_parts(*parts: Tensor) -> list[Tensor]:
            rest = iter(parts)
            eager = [tf.IndexedSlices(next(rest), next(rest)) if each else next(rest) for each in are_sparse]
            return slices.take_apart(work(eager, plan))

        def run() -> list[Any]:
            if tf.executing_eagerly() or not needs_values:
                return work(gradients, plan)
            parts = bridge.collective(on_parts, slices.take_apart(gradients), slices.specs_of(gradients))
            return slices.put_together(parts, gradients)

        def has_reduced() -> bool:
            if self._passes == 0:
                after_reduction()
            return self._passes == 0

        if self.terms.passes_per_step == 1 and not self._has_peers():
            return gradients
        # Slices are added to their variable in any order, so ranks may round differently.
        watched = [
            variable
            for i, (variable, role) in enumerate(zip(plan.variables, plan.roles, strict=True))
            if role is Role.SHARED and not are_sparse[i] and i not in unwatched
        ]
        return drift.watching(watch_of(self.terms.process_set, plan.name), watched, run, has_reduced)

    def _is_eager(self) -> bool:
        return bool(tf.executing_eagerly())

    def _size(self) -> Tensor:
        return rank_ops.size_op(id_of(self.terms.process_set))

    def _allreduce(self, gradients: list[Any], plan: Plan) -> list[Any]:
        terms = self.terms
        factors, devices = (1 / terms.predivide, terms.predivide), (terms.device_dense, terms.device_sparse)
        with bridge.each_within(advising_on_mismatch):
            return mpi_ops.allreduce_named(
                gradients, plan.name, terms.op, factors, terms.compression, terms.process_set, devices
            )

    def _empty(self, shape: tuple[int, int], like: Any) -> Tensor:
        return tf.zeros(shape, like.dtype)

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
