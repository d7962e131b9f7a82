"""Averages a module's gradients as DistributedDataParallel does, also while callbacks change the module."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

import roundel.torch as hvd
from roundel.lightning.broadcast import local_names
from roundel.torch.buckets import Terms
from roundel.torch.optimizer import parameters_of
from roundel.torch.reducer import Reducer

# An attribute of the copies that are left in `.grad`, which a gradient that the program assigns lacks.
_IS_AVERAGED = "_roundel_is_averaged"


class Gradients:
    """Averages those of a module's parameters, and of any others that its optimizers have.

    Each optimizer has a reducer of its own, which rests while toggle_optimizer() has frozen its parameters. A
    last one takes the parameters of no optimizer.
    """

    def __init__(self, module: Module, terms: Terms, copies: bool) -> None:
        """With `copies`, a gradient that the program keeps is not overwritten by the next backward pass."""
        self._module = module
        self._terms = terms
        self._copies = copies
        self._known: dict[int, Tensor] = {id(parameter): parameter for parameter in module.parameters()}
        self._layout: list[list[int]] = []
        self._reducers: list[tuple[Reducer, list[Tensor]]] = []

    def follow(self, optimizers: Sequence[Optimizer]) -> None:
        """Takes in the parameters and optimizers that there are now. New parameters get rank 0's values."""
        named = dict(self._module.named_parameters())
        seen = {id(named[name]) for name in local_names(self._module) if name in named}
        groups: list[dict[int, Tensor]] = []
        for parameters in (*map(parameters_of, optimizers), named.values()):
            groups.append({id(each): each for each in parameters if id(each) not in seen})
            seen.update(groups[-1])
        layout = [list(group) for group in groups]
        if layout == self._layout:
            return
        current = {key: parameter for group in groups for key, parameter in group.items()}
        hvd.broadcast_parameters([each for key, each in current.items() if key not in self._known], 0)
        self._known, self._layout, self._reducers = current, layout, []
        names = {id(parameter): name for name, parameter in named.items()}
        for members in (list(group.values()) for group in groups if group):
            reducer = Reducer(members, names, self._terms)
            reducer.passes_per_step, reducer.is_paused = None, True
            self._reducers.append((reducer, members))

    @contextlib.contextmanager
    def averaging(self) -> Iterator[None]:
        """Around a backward pass that all ranks make. Any other starts no collective."""
        self._pause(False)
        try:
            yield
        finally:
            self._pause(True)
        for reducer, parameters in self._reducers:
            self._average(reducer, parameters)

    def has_any(self, optimizer: Optimizer) -> bool:
        """An optimizer of other tensors, such as adversarial inputs, is the rank's own affair."""
        return any(id(parameter) in self._known for parameter in parameters_of(optimizer))

    def average_remaining(self, optimizer: Optimizer) -> bool:
        """Averages the gradients that the optimizer is about to apply, if a rank has made any outside
        `averaging`. Says whether that was so. Only with `copies` does it notice one that was assigned.
        """
        stepped = {id(parameter) for parameter in parameters_of(optimizer)}
        has_averaged = False
        for reducer, parameters in self._reducers:
            concerned = [parameter for parameter in parameters if id(parameter) in stepped]
            if not concerned or not reducer.is_active:
                continue
            is_local = any(
                not reducer.is_synchronized or (self._copies and not hasattr(parameter.grad, _IS_AVERAGED))
                for parameter in concerned
                if parameter.requires_grad and parameter.grad is not None
            )
            vote = torch.tensor(int(is_local), device="cpu")
            if hvd.allreduce_(vote, name="whether a rank has gradients that are not averaged", op=hvd.Max):
                self._average(reducer, parameters)
                has_averaged = True
        return has_averaged

    def _average(self, reducer: Reducer, parameters: list[Tensor]) -> None:
        if not any(parameter.requires_grad for parameter in parameters):
            return
        reducer.synchronize(parameters, fills_unused=False)
        for parameter in parameters if self._copies and reducer.is_active else ():
            if parameter.requires_grad and parameter.grad is not None:
                parameter.grad = parameter.grad.clone()
                setattr(parameter.grad, _IS_AVERAGED, True)

    def _pause(self, is_paused: bool) -> None:
        for reducer, _ in self._reducers:
            reducer.is_paused = is_paused
