"""An optimizer that updates with the mean of all ranks' gradients."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import mxnet as mx

from roundel.common import arguments, session
from roundel.common.compression import NoneCompressor, compressed
from roundel.common.drift_watch import fingerprint, watch_of
from roundel.common.gradient_lists import Terms
from roundel.common.process_sets import ProcessSet, global_process_set, has_peers
from roundel.mxnet import errors, mpi_ops
from roundel.mxnet.tensors import Tensor


def average_in_place(gradients: Sequence[Tensor], names: Sequence[str], name: str, terms: Terms) -> None:
    """`names` are those of their parameters."""
    session.for_question()  # Says so if init() has not been called.
    if not has_peers(terms.process_set):
        return
    for gradient, parameter in zip(gradients, names, strict=True):
        if gradient.stype != "default":
            raise errors.InvalidArgumentError(
                f"the gradient of {parameter} is {gradient.stype}, and cannot be sent; use sparse_grad=False"
            )
    rest = (None, name, 0, 1 / terms.predivide, terms.predivide, terms.process_set)
    if terms.compression is NoneCompressor:
        mpi_ops.grouped_allreduce_(gradients, *rest)
        return
    means = compressed(
        lambda sent: list(mpi_ops.grouped_allreduce_(sent, *rest)), terms.compression, gradients
    )
    for gradient, mean in zip(gradients, means, strict=True):
        if mean is not gradient:
            mean.copyto(gradient)


def count_step(
    owner: object, weights: Callable[[], Iterable[tuple[str, Tensor]]], name: str, terms: Terms
) -> None:
    """For the check for drift."""
    with errors.as_mxnets():
        watch_of(terms.process_set, name).count_step(
            owner, lambda: [(title, fingerprint(weight.asnumpy())) for title, weight in weights()]
        )


class DistributedOptimizer(mx.optimizer.Optimizer):
    """Its attributes are those of the given optimizer, to read and to write. `num_groups` has no effect."""

    def __init__(
        self,
        optimizer: Any,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        process_set: ProcessSet = global_process_set,
    ) -> None:
        if not isinstance(optimizer, mx.optimizer.Optimizer):
            raise TypeError(
                f"DistributedOptimizer got {arguments.describe(optimizer)}, and wants an instance of "
                "mx.optimizer.Optimizer, as in: DistributedOptimizer(mx.optimizer.create('sgd'))"
            )
        if isinstance(optimizer, DistributedOptimizer):
            raise ValueError("this optimizer is distributed already; wrap it once")
        terms = Terms(predivide=gradient_predivide_factor, process_set=process_set)
        self.__dict__.update(_optimizer=optimizer, _terms=terms, _weights={})

    def __getattribute__(self, name: str) -> Any:
        is_own = (
            name.startswith("__")
            or name in ("_optimizer", "_terms", "_weights")
            or name in vars(DistributedOptimizer)
        )
        return super().__getattribute__(name) if is_own else getattr(self._optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._optimizer, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Trainer.load_states() goes on with the optimizer of the file, so that must be distributed too."""
        return type(self), (self._optimizer, self._terms.predivide, 0, self._terms.process_set)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._average(index, weight, grad)
        self._optimizer.update(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._average(index, weight, grad)
        self._optimizer.update_multi_precision(index, weight, grad, state)

    def _average(self, index: Any, weight: Any, grad: Any) -> None:
        is_list = isinstance(index, list | tuple)
        indices, weights, gradients = (index, weight, grad) if is_list else ([index], [weight], [grad])
        names = list(map(self._name_of, indices))
        average_in_place(
            gradients, names, f"gradients from {index[0]}" if is_list else f"gradient {index}", self._terms
        )
        self._weights.update(zip(indices, zip(names, weights, strict=True), strict=True))
        if indices[0] == next(iter(self._weights)):  # A step has begun.
            count_step(self, self._weights.values, "optimizer", self._terms)

    def _name_of(self, index: Any) -> str:
        parameter = self._optimizer.param_dict.get(index)
        return str(parameter.name if parameter else self._optimizer.idx2name.get(index, f"parameter {index}"))
