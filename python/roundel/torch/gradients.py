"""PyTorch's part in the collectives that have gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from roundel.common import basics
from roundel.common.gradient_rules import Differentiable, Rule
from roundel.common.process_sets import ProcessSet
from roundel.torch.tensors import collectives, step_collectives


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, forward: Rule[Tensor], backward: Rule[Tensor], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.rule = backward
        return tuple(forward(tensors))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.rule(gradients)


class _Autograd(Differentiable[Tensor]):
    def _apply(
        self, forward: Rule[Tensor], backward: Rule[Tensor], tensors: Sequence[Tensor]
    ) -> list[Tensor]:
        if torch.is_grad_enabled() and any(getattr(tensor, "requires_grad", False) for tensor in tensors):
            return list(_Collective.apply(forward, backward, *tensors))
        return list(forward(tensors))

    def _row_counter(self, tensor: Tensor) -> Callable[[], int]:
        rows = len(tensor) if isinstance(tensor, Tensor) and tensor.dim() else 0
        return lambda: rows

    def _rows_of_lower_ranks(self, rows: list[int], name: str | None, process_set: ProcessSet) -> list[int]:
        (all_rows,) = differentiable.allgather([torch.tensor([rows], device="cpu")], name, process_set)
        return all_rows[: process_set.rank()].sum(0).tolist()

    def _zero_unless_rank(self, rank: int, tensors: list[Tensor]) -> list[Tensor]:
        return tensors if basics.rank() == rank else list(map(torch.zeros_like, tensors))

    def _pad(self, tensor: Tensor, rows: int) -> Tensor:
        lacking = rows - len(tensor)
        return torch.cat([tensor, tensor.new_zeros((lacking, *tensor.shape[1:]))]) if lacking else tensor

    def _scale(self, tensors: Sequence[Tensor], factor: float, size_of: ProcessSet | None) -> list[Tensor]:
        factor *= 1 if size_of is None else size_of.size() or 1
        return [tensor * factor for tensor in tensors]


differentiable: Differentiable[Tensor] = _Autograd(collectives, _Autograd(step_collectives))
