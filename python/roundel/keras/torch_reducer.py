"""Reduces the list of gradients that Keras hands over on PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roundel.common.gradient_lists import ListReducer
from roundel.torch import mpi_ops


class Reducer(ListReducer):
    def reduce(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        with torch.no_grad():
            return super().reduce(gradients, variables)

    def _allreduce(self, gradients: list[Tensor], name: str | None) -> list[Tensor]:
        terms = self.terms
        if not gradients:
            return []
        return mpi_ops.grouped_allreduce(
            gradients,
            name=name,
            compression=terms.compression,
            op=terms.op,
            prescale_factor=1 / terms.predivide,
            postscale_factor=terms.predivide,
            process_set=terms.process_set,
        )

    def _add(self, total: Tensor | None, gradient: Tensor) -> Tensor:
        return gradient.clone() if total is None else total.add_(gradient)

    def _divide(self, gradient: Tensor, divisor: int) -> Tensor:
        return gradient / divisor

    def _zeros(self, gradient: Tensor) -> Tensor:
        return torch.zeros_like(gradient)
