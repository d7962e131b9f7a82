"""An optimizer that steps on the gradients of all ranks."""

import contextlib
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from roundel.common import arguments, basics
from roundel.common.basics import Adasum, Average, Max
from roundel.common.process_sets import ProcessSet, global_process_set, has_peers
from roundel.torch import mpi_ops, scalers
from roundel.torch.buckets import Terms
from roundel.torch.compression import Compression
from roundel.torch.reducer import Reducer
from roundel.torch.tensors import step_collectives

__all__ = ["DistributedOptimizer"]


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    """Each once, although a group may list tied weights twice."""
    return list({id(each): each for group in optimizer.param_groups for each in group["params"]}.values())


class _DistributedOptimizer(Optimizer):
    """Goes ahead of the wrapped optimizer's class. The two objects share their groups and their state."""

    _wrapped: Optimizer
    _terms: Terms
    _reducer: Reducer
    _parameter_names: dict[Tensor, str]
    _guard: RemovableHandle | None = None
    _skips_synchronize = False
    _was_synchronized_for_scaler = False

    @property
    def backward_passes_per_step(self) -> int | None:
        return self._reducer.passes_per_step

    @backward_passes_per_step.setter
    def backward_passes_per_step(self, passes: int) -> None:
        self.set_backward_passes_per_step(passes)

    @property
    def op(self) -> int:
        return self._terms.op

    @property
    def process_set(self) -> ProcessSet:
        return self._terms.process_set

    @property
    def sparse_as_dense(self) -> bool:
        return self._terms.sparse_as_dense

    @property
    def gradient_predivide_factor(self) -> float:
        return self._terms.predivide

    def set_backward_passes_per_step(self, passes: int) -> None:
        arguments.check_passes(passes)
        self._reducer.passes_per_step = passes

    def synchronize(self) -> None:
        """Waits for the reduced gradients, so that they can be clipped or unscaled before step()."""
        self._was_synchronized_for_scaler = False
        self._remove_guard()
        if self._terms.op != Adasum:
            self._reducer.synchronize(parameters_of(self), fills_unused=True)

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Around a step() that follows synchronize()."""
        if self._terms.op == Adasum and self._reducer.is_active:
            raise AssertionError(
                "Adasum combines the steps and not the gradients, so there is nothing to skip"
            )
        self._skips_synchronize = True
        try:
            yield
        finally:
            self._skips_synchronize = False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        # Or else a scheduler that was made for the wrapped one warns that it has never stepped.
        vars(self._wrapped)["_opt_called"] = True
        self._remove_guard()
        inner: Callable[..., Any] = super().step
        if self._terms.op == Adasum and self._reducer.is_active:
            self._reducer.check_for_drift([each for each in parameters_of(self) if each.requires_grad])
            return _step_with_adasum(self, functools.partial(inner, closure), self._terms)

        def reducing_closure() -> Any:
            assert closure is not None
            loss = closure()
            self._synchronize_for_step()
            # Its line search must take the same course on every rank.
            if isinstance(self, torch.optim.LBFGS) and self._reducer.is_active:
                return mpi_ops.allreduce(torch.as_tensor(loss).detach(), process_set=self._terms.process_set)
            return loss

        if closure is None:
            self._synchronize_for_step()
        result = inner() if closure is None else inner(reducing_closure)
        self._reducer.after_update()
        return result

    # PyTorch would wrap it to run the step's hooks, which the inner one does.
    vars(step)["hooked"] = True

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self._reducer.has_outstanding:
            raise AssertionError(
                "zero_grad() came between backward() and step(); call synchronize() first to drop a step"
            )
        super().zero_grad(*args, **kwargs)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._reducer.forget_step()
        super().load_state_dict(state_dict)
        self._wrapped.state, self._wrapped.param_groups = self.state, self.param_groups

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As the wrapped class, so that a pickle loads without Roundel."""
        return object.__new__, (type(self._wrapped),), self.__getstate__()

    def _remove_guard(self) -> None:
        if self._guard is not None:
            self._guard.remove()
            self._guard = None

    def _before_scaler_step(self) -> None:
        """The scaler then looks for overflows in the reduced gradients, as all ranks must."""
        if not self._reducer.is_synchronized and not self._skips_synchronize:
            self.synchronize()
            self._was_synchronized_for_scaler = True

    def _after_scaler_step(self) -> None:
        """It may have skipped step()."""
        self._reducer.is_synchronized = self._was_synchronized_for_scaler = False

    def _share_overflows(self, flags: list[Tensor]) -> None:
        if self._reducer.is_active and not self._reducer.is_synchronized:
            self._reducer.note_change()  # On a GPU, unscaling leaves no trace.
            terms = (Max, 1, 1, self._terms.process_set)
            for flag in flags:
                step_collectives.allreduce(
                    [flag], "a GradScaler's overflow", *terms, in_place=True, blocks=True
                ).result()

    def _synchronize_for_step(self) -> None:
        is_done = self._was_synchronized_for_scaler and self._reducer.is_synchronized
        if self._skips_synchronize:
            if self._reducer.is_active and not self._reducer.is_synchronized:
                warnings.warn(
                    "step() in skip_synchronize() has no synchronize() before it, so each rank steps on its "
                    "own gradients",
                    stacklevel=3,
                )
        elif not is_done:
            if self._reducer.is_synchronized:
                warnings.warn(
                    "step() after synchronize() reduces the gradients again; put it in `with "
                    "optimizer.skip_synchronize():`",
                    stacklevel=2,
                )
            self.synchronize()
        self._reducer.is_synchronized = False


def _step_with_adasum(optimizer: Optimizer, local_step: Callable[[], Any], terms: Terms) -> Any:
    parameters = [parameter for parameter in parameters_of(optimizer) if parameter.requires_grad]
    starts = [parameter.detach().clone() for parameter in parameters]
    loss = local_step()
    with torch.no_grad():
        moves = [parameter - start for parameter, start in zip(parameters, starts, strict=True)]
        moves = mpi_ops.grouped_allreduce(
            moves, compression=terms.compression, op=Adasum, process_set=terms.process_set
        )
        for parameter, start, move in zip(parameters, starts, moves, strict=True):
            parameter.copy_(start + move)
    return loss


def _warn_of_local_step(optimizer: Optimizer, *_: object) -> None:
    """Both optimizers have this hook until the distributed one is first used."""
    if not isinstance(optimizer, _DistributedOptimizer) and has_peers(global_process_set):
        warnings.warn(
            "step() was called on the optimizer that DistributedOptimizer wraps, so each rank steps on its "
            "own gradients; use the one that it returns: optimizer = DistributedOptimizer(optimizer)",
            stacklevel=3,
        )


@functools.cache
def _distributed_class(base: type[Optimizer]) -> type[_DistributedOptimizer]:
    return type(base.__name__, (_DistributedOptimizer, base), {"__module__": base.__module__})


def _read_names(
    optimizer: Optimizer, named_parameters: Iterable[tuple[str, Tensor]] | None
) -> dict[int, str]:
    if named_parameters is None:
        return {}
    pairs = list(named_parameters)
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            "named_parameters must hold (name, parameter) pairs, as model.named_parameters() does"
        )
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"named_parameters has these names more than once: {', '.join(map(str, repeated))}")
    names = {id(parameter): str(name) for name, parameter in pairs}
    if unnamed := [tuple(each.shape) for each in parameters_of(optimizer) if id(each) not in names]:
        raise ValueError(
            f"named_parameters lacks {len(unnamed)} of the optimizer's, such as one of shape "
            f"{unnamed[0]}; add them, or pass None"
        )
    return names


def DistributedOptimizer(
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | Sequence[Sequence[Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> _DistributedOptimizer:
    """Gives an optimizer of a subclass with the same name, which has the given one's groups and state.

    Each gradient is reduced during the backward pass that is its `backward_passes_per_step`-th; those are
    summed.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"DistributedOptimizer got {arguments.describe(optimizer)}, and wants an instance of "
            "torch.optim.Optimizer, as in: DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.1))"
        )
    if isinstance(optimizer, _DistributedOptimizer):
        raise ValueError("this optimizer is distributed already; wrap it once")
    arguments.check_predivide(gradient_predivide_factor, op)
    groups = arguments.read_groups(num_groups, groups, lambda each: isinstance(each, Tensor))
    names = _read_names(optimizer, named_parameters)
    basics.size()  # Says so if init() has not been called.

    base: type = type(optimizer)
    distributed = object.__new__(_distributed_class(base))
    # A scheduler has put a `step` there that leads to the wrapped one.
    vars(distributed).update({name: value for name, value in vars(optimizer).items() if name != "step"})
    distributed._wrapped = optimizer
    distributed._terms = Terms(
        op, gradient_predivide_factor, compression, process_set, groups, sparse_as_dense
    )
    distributed._reducer = Reducer(
        [] if op == Adasum else parameters_of(optimizer), names, distributed._terms
    )
    for parameter in parameters_of(optimizer) if op == Adasum else ():
        distributed._reducer.refuse_shard(parameter)
    distributed.set_backward_passes_per_step(backward_passes_per_step)
    distributed._parameter_names = {
        each: names.get(id(each), f"parameter {index}") for index, each in enumerate(parameters_of(optimizer))
    }
    if hasattr(optimizer, "_optimizer_step_pre_hooks"):
        distributed._guard = optimizer.register_step_pre_hook(_warn_of_local_step)
    scalers.watch(distributed)
    return distributed
