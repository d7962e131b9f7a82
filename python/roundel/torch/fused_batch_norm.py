"""SyncBatchNorm's steps on a GPU, in PyTorch's fused operators. None waits for the GPU.

A scale is the inverse of a standard deviation. The operators take no empty batch.
"""

from typing import Any

import torch
from torch import Tensor

from roundel.common.basics import Sum
from roundel.common.process_sets import global_process_set
from roundel.torch.tensors import step_collectives

_LAYOUTS = (torch.channels_last, torch.channels_last_3d)


def dense(batch: Tensor) -> Tensor:
    return batch if any(batch.is_contiguous(memory_format=each) for each in _LAYOUTS) else batch.contiguous()


def gather_statistics(batch: Tensor, eps: float) -> Tensor:
    """Each channel's mean, each channel's scale, and the count, in a row for each rank that has samples."""
    channels = batch.shape[1]
    if batch.numel():
        mean, scale = torch.batch_norm_stats(batch, eps)
        own = torch.cat([mean, scale, mean.new_full((1,), batch.numel() // channels)])[None]
    else:
        own = batch.new_empty((0, 2 * channels + 1), dtype=torch.promote_types(batch.dtype, torch.float32))
    return step_collectives.allgather([own], None, global_process_set, blocks=True).result()[0]


def can_track(ranks: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float | None) -> bool:
    """The operator counts in the running statistics' type, and gives a single sample the variance NaN."""
    if mean is None or variance is None or momentum is None:
        return False
    return mean.dtype == ranks.dtype and len(ranks) > 1


def combine(
    batch: Tensor,
    ranks: Tensor,
    eps: float,
    mean: Tensor | None,
    variance: Tensor | None,
    momentum: float | None,
) -> tuple[Tensor, Tensor]:
    """Gives the mean and the scale over all ranks, and updates the running mean and variance."""
    means, scales = ranks[:, :-1].chunk(2, dim=1)
    return torch.batch_norm_gather_stats_with_counts(
        batch, means, scales, mean, variance, momentum or 0.0, eps, ranks[:, -1]
    )


class Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        batch: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        scale: Tensor,
        counts: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(batch, weight, mean, scale, counts)
        if not batch.numel():
            return torch.empty_like(batch)
        return torch.batch_norm_elemt(batch, weight, bias, mean, scale, eps)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        batch, weight, mean, scale, counts = ctx.saved_tensors
        wanted = ctx.needs_input_grad[:3]
        if not batch.numel():
            if wanted[0]:
                _sum_over_ranks(mean.new_zeros((2, len(mean))))
            # Zeros and not None, since the layers before this one may have collectives too.
            parts = (batch, weight, weight)
            zeros = (
                torch.zeros_like(each) if wants else None for each, wants in zip(parts, wanted, strict=True)
            )
            return *zeros, None, None, None, None
        gradient = dense(gradient)
        *sums, of_weight, of_bias = torch.batch_norm_backward_reduce(
            gradient, batch, mean, scale, weight, *wanted
        )
        of_batch = None
        if wanted[0]:
            plain, centred = _sum_over_ranks(torch.stack(sums))
            wide = None if weight is None else weight.to(mean.dtype)
            of_batch = torch.batch_norm_backward_elemt(
                gradient, batch, mean, scale, wide, plain, centred, counts.int()
            )
        return (
            of_batch,
            of_weight if wanted[1] else None,
            of_bias if wanted[2] else None,
            None,
            None,
            None,
            None,
        )


def _sum_over_ranks(own: Tensor) -> Tensor:
    pending = step_collectives.allreduce(
        [own], None, Sum, 1, 1, global_process_set, in_place=True, blocks=True
    )
    return pending.result()[0]
