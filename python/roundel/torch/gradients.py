"""Horovod's rules for the gradients of the collectives. Not all are the mathematical adjoints."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from roundel.common import basics
from roundel.common.basics import Average, Sum
from roundel.common.collectives import Collectives
from roundel.common.process_sets import ProcessSet
from roundel.torch.tensors import collectives, step_collectives

Rule: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: Rule, backward: Rule, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.rule = backward
        return tuple(forward(tensors))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.rule(gradients)


def _apply(forward: Rule, backward: Rule, tensors: Sequence[Tensor]) -> list[Tensor]:
    if torch.is_grad_enabled() and any(getattr(tensor, "requires_grad", False) for tensor in tensors):
        return list(_Collective.apply(forward, backward, *tensors))
    return list(forward(tensors))


def allreduce(
    tensors: Sequence[Tensor],
    name: str | None,
    op: int,
    prescale: float,
    postscale: float,
    process_set: ProcessSet,
    via: Collectives[Tensor] = collectives,
) -> list[Tensor]:
    return _apply(
        lambda inputs: via.allreduce(
            inputs, name, op, prescale, postscale, process_set, in_place=False, blocks=True
        ).result(),
        lambda gradients: allreduce(gradients, None, op, prescale, postscale, process_set, step_collectives),
        tensors,
    )


def allgather(
    tensors: Sequence[Tensor],
    name: str | None,
    process_set: ProcessSet,
    via: Collectives[Tensor] = collectives,
) -> list[Tensor]:
    rows = [len(tensor) if isinstance(tensor, Tensor) and tensor.dim() else 0 for tensor in tensors]

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        (all_rows,) = allgather([torch.tensor([rows], device="cpu")], None, process_set)
        firsts = all_rows[: process_set.rank()].sum(0).tolist()
        means = allreduce(gradients, None, Average, 1.0, 1.0, process_set, step_collectives)
        return [mean.narrow(0, first, count) for mean, first, count in zip(means, firsts, rows, strict=True)]

    return _apply(
        lambda inputs: via.allgather(inputs, name, process_set, blocks=True).result(),
        backward,
        tensors,
    )


def broadcast(tensor: Tensor, root_rank: int, name: str | None, process_set: ProcessSet) -> Tensor:
    def forward(inputs: Sequence[Tensor]) -> list[Tensor]:
        return [
            collectives.broadcast(
                inputs[0], root_rank, name, process_set, in_place=False, blocks=True
            ).result()
        ]

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        (mean,) = allreduce(gradients, None, Average, 1.0, 1.0, process_set, step_collectives)
        return [mean if basics.rank() == root_rank else torch.zeros_like(mean)]

    return _apply(forward, backward, [tensor])[0]


def alltoall(
    tensor: Tensor,
    splits: Sequence[int] | None,
    name: str | None,
    process_set: ProcessSet,
    via: Collectives[Tensor] = collectives,
) -> tuple[Tensor, list[int]]:
    received: list[int] = []
    rows = len(tensor) if isinstance(tensor, Tensor) and tensor.dim() else 0

    def forward(inputs: Sequence[Tensor]) -> list[Tensor]:
        output, received[:] = via.alltoall(inputs[0], splits, name, process_set, blocks=True).result()
        return [output]

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        sent, _ = alltoall(gradients[0], received, None, process_set, step_collectives)
        # Rows beyond the splits went nowhere.
        return [
            sent
            if len(sent) == rows
            else torch.cat([sent, sent.new_zeros((rows - len(sent), *sent.shape[1:]))])
        ]

    return _apply(forward, backward, [tensor])[0], received


def reducescatter(
    tensors: Sequence[Tensor],
    name: str | None,
    op: int,
    prescale: float,
    postscale: float,
    process_set: ProcessSet,
) -> list[Tensor]:
    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        factor = prescale * postscale * ((process_set.size() or 1) if op == Sum else 1)
        return allgather([gradient * factor for gradient in gradients], None, process_set, step_collectives)

    return _apply(
        lambda inputs: collectives.reducescatter(
            inputs, name, op, prescale, postscale, process_set, blocks=True
        ).result(),
        backward,
        tensors,
    )
