"""An optimizer that updates with the mean of all ranks' gradients."""

from collections.abc import Sequence
from typing import Any

import mxnet as mx

from roundel.common import arguments, session
from roundel.common.compression import NoneCompressor, compressed
from roundel.common.gradient_lists import Terms
from roundel.common.process_sets import ProcessSet, global_process_set, has_peers
from roundel.mxnet import mpi_ops
from roundel.mxnet.tensors import Tensor


def average_in_place(gradients: Sequence[Tensor], name: str, terms: Terms) -> None:
    session.for_question()  # Says so if init() has not been called.
    if not has_peers(terms.process_set):
        return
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
        self.__dict__.update(_optimizer=optimizer, _terms=terms)

    def __getattribute__(self, name: str) -> Any:
        is_own = (
            name.startswith("__") or name in ("_optimizer", "_terms") or name in vars(DistributedOptimizer)
        )
        return super().__getattribute__(name) if is_own else getattr(self._optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._optimizer, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Trainer.load_states() goes on with the optimizer of the file, so that must be distributed too."""
        return type(self), (self._optimizer, self._terms.predivide, 0, self._terms.process_set)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._average(index, grad)
        self._optimizer.update(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._average(index, grad)
        self._optimizer.update_multi_precision(index, weight, grad, state)

    def _average(self, index: Any, grad: Any) -> None:
        if isinstance(index, list | tuple):
            average_in_place(grad, f"gradients from {index[0]}", self._terms)
        else:
            average_in_place([grad], f"gradient {index}", self._terms)
