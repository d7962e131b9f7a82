"""Reduces the list of gradients that Keras hands over on PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roundel.common.drift_watch import watch_of
from roundel.common.gradient_lists import ListReducer, Plan, Role, advising_on_mismatch, name_of, tensor_of
from roundel.torch import mpi_ops
from roundel.torch.tensors import fingerprints


class Reducer(ListReducer):
    def reduce(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            return super().reduce(gradients, variables)

    def _allreduce(self, gradients: list[Tensor], plan: Plan) -> list[Tensor]:
        terms = self.terms
        with advising_on_mismatch():
            reduced = mpi_ops.grouped_allreduce(
                gradients,
                name=plan.name,
                compression=terms.compression,
                op=terms.op,
                prescale_factor=1 / terms.predivide,
                postscale_factor=terms.predivide,
                process_set=terms.process_set,
            )
        shared = [each for each, role in zip(plan.variables, plan.roles, strict=True) if role is Role.SHARED]
        watch_of(terms.process_set, plan.name).count_step(
            tensor_of(shared[0]),
            lambda: zip(map(name_of, shared), fingerprints(list(map(tensor_of, shared))), strict=True),
        )
        return reduced

    def _empty(self, shape: tuple[int, int], like: Tensor) -> Tensor:
        return torch.empty(shape, dtype=like.dtype, device=like.device)

    def _add(self, total: Tensor | None, gradient: Tensor) -> Tensor:
        return gradient.clone() if total is None else total.add_(gradient)

    def _divide(self, gradient: Tensor, divisor: int) -> Tensor:
        return gradient / divisor

    def _zeros(self, gradient: Tensor) -> Tensor:
        return torch.zeros_like(gradient)
