"""A Gluon trainer that steps on the mean of all ranks' gradients."""

import warnings
from collections.abc import Mapping
from typing import Any

import mxnet as mx
import numpy as np

from roundel import numpy as arrays
from roundel.common import arguments
from roundel.common.basics import Max
from roundel.common.compression import NoneCompressor
from roundel.common.gradient_lists import Terms
from roundel.common.process_sets import ProcessSet, global_process_set, has_peers
from roundel.mxnet import errors
from roundel.mxnet.functions import in_order_of_making
from roundel.mxnet.optimizer import DistributedOptimizer, average_in_place, count_step

_CALL = "DistributedTrainer(net.collect_params(), 'sgd', {'learning_rate': 0.1})"


class DistributedTrainer(mx.gluon.Trainer):
    """`optimizer` is a name, an optimizer, or a Trainer whose optimizer and state it takes over.

    `num_groups` has no effect, since all gradients travel as one group.
    """

    def __init__(
        self,
        params: Any,
        optimizer: Any = None,
        optimizer_params: Mapping[str, Any] | None = None,
        compression: Any = NoneCompressor,
        gradient_predivide_factor: float = 1.0,
        prefix: str | None = None,
        num_groups: int = 0,
        process_set: ProcessSet = global_process_set,
    ) -> None:
        if not isinstance(params, dict | mx.gluon.ParameterDict | list | tuple):
            raise TypeError(f"DistributedTrainer got {arguments.describe(params)} for `params`; call {_CALL}")
        if not isinstance(optimizer, str | mx.optimizer.Optimizer | mx.gluon.Trainer):
            raise TypeError(
                f"DistributedTrainer got {arguments.describe(optimizer)} for `optimizer`, and wants a name, "
                f"an instance of mx.optimizer.Optimizer or a gluon.Trainer, as in: {_CALL}"
            )
        if optimizer_params and not isinstance(optimizer, str):
            raise ValueError(f"optimizer_params go only with an optimizer's name, as in: {_CALL}")
        former = optimizer if isinstance(optimizer, mx.gluon.Trainer) else None
        if former is not None:
            optimizer, params = former._optimizer, _in_order_of(former, params)
        if isinstance(optimizer, DistributedOptimizer):
            warnings.warn("DistributedTrainer needs no DistributedOptimizer, and unwraps it", stacklevel=2)
            optimizer = optimizer._optimizer
        self._terms = Terms(
            predivide=gradient_predivide_factor, compression=compression, process_set=process_set
        )
        self._prefix = prefix or ""
        self._is_averaged = False
        super().__init__(params, optimizer, optimizer_params, kvstore=None)
        self._in_order = sorted(self._params, key=lambda each: in_order_of_making(each.name))
        if former is not None:
            self._scale = former._scale
            self._updaters[0].states = former._updaters[0].states
            self._updaters[0].states_synced = former._updaters[0].states_synced

    def _allreduce_grads(self) -> None:
        if len(self._contexts) > 1:
            raise ValueError("the parameters are on several devices; start a worker for each device instead")
        trained = [each for each in self._in_order if each.grad_req != "null"]
        name = f"{self._prefix}gradients"
        if trained and has_peers(self._terms.process_set):
            self._agree_on_use(trained)
        average_in_place(
            [each.list_grad()[0] for each in trained], [each.name for each in trained], name, self._terms
        )
        count_step(self, lambda: [(each.name, each.list_data()[0]) for each in trained], name, self._terms)
        self._is_averaged = True

    def _update(self, ignore_stale_grad: bool = False) -> None:
        if not self._is_averaged:  # update() without allreduce_grads()
            self._allreduce_grads()
        self._is_averaged = False
        super()._update(ignore_stale_grad)

    def _agree_on_use(self, trained: list[Any]) -> None:
        """A rank that has not used a parameter still has its last gradient, and would skip its update."""
        own = [each.list_data()[0]._fresh_grad for each in trained]
        name = f"{self._prefix}use of the parameters"
        with errors.as_mxnets():
            anywhere = arrays.allreduce(np.array(own, np.uint8), name, Max, 1, 1, self._terms.process_set)
        for parameter, is_fresh, is_used in zip(trained, own, anywhere, strict=True):
            if is_used and not is_fresh:
                parameter.zero_grad()
                parameter.list_data()[0]._fresh_grad = True


def _in_order_of(trainer: Any, params: Any) -> list[Any]:
    """An optimizer knows a parameter by its place in the list."""
    given = params if isinstance(params, list | tuple) else params.values()
    if set(map(id, given)) != set(map(id, trainer._params)):
        raise ValueError(f"the Trainer has other parameters than `params`; pass the same, or call {_CALL}")
    return list(trainer._params)
