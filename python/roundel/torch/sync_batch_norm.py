"""Batch normalisation over the batches of all ranks."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from roundel.common import basics
from roundel.torch import fused_batch_norm, mpi_ops


def _other_axes(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _by_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 2))


def _statistics(batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The count, mean and biased variance over all ranks. Combined so, a large mean costs no precision."""
    count = batch.numel() // batch.shape[1]
    own = batch.new_zeros((1, 3, batch.shape[1]))
    if count:
        own[0, 0] = count
        own[0, 2], own[0, 1] = torch.var_mean(batch, _other_axes(batch), correction=0)
    counts, means, variances = mpi_ops.allgather(own).unbind(1)
    total = counts.sum(0)
    mean = (counts * means).sum(0) / total
    return total, mean, (counts * (variances + (means - mean) ** 2)).sum(0) / total


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Tensor, count: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        normal = (batch - _by_channel(mean, batch)) * _by_channel(scale, batch)
        ctx.save_for_backward(batch, count, mean, scale)
        return normal

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        (gradient,) = gradients
        batch, count, mean, scale = ctx.saved_tensors
        normal = (batch - _by_channel(mean, batch)) * _by_channel(scale, batch)
        sums = torch.stack([gradient.sum(_other_axes(batch)), (gradient * normal).sum(_other_axes(batch))])
        shift, slope = mpi_ops.allreduce(sums, op=basics.Sum) / count
        centred = gradient - _by_channel(shift, batch) - normal * _by_channel(slope, batch)
        return centred * _by_channel(scale, batch), None, None, None


class SyncBatchNorm(_BatchNorm):
    """In training, its mean and variance are those of all ranks' batches together, on the CPU as on a GPU."""

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected an input of at least 2 dimensions, not {input.dim()}")

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training or self.running_mean is None) or basics.size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        if input.is_cuda:
            return self._forward_on_gpu(input)
        batch = input.to(torch.promote_types(input.dtype, torch.float32))
        with torch.no_grad():
            count, mean, variance = _statistics(batch)
            if self.training:
                self._track(mean, variance * count / (count - 1).clamp(min=1))
        output: Tensor = _Normalise.apply(batch, count, mean, torch.rsqrt(variance + self.eps))
        if self.weight is not None:
            output = output * _by_channel(self.weight, batch)
        if self.bias is not None:
            output = output + _by_channel(self.bias, batch)
        return output.to(input.dtype)

    def _forward_on_gpu(self, input: Tensor) -> Tensor:
        batch = fused_batch_norm.dense(input)
        ranks = fused_batch_norm.gather_statistics(batch.detach(), self.eps)
        if not len(ranks):
            return input.clone()
        with torch.no_grad():
            running = (self.running_mean, self.running_var, self.momentum)
            if self.training and fused_batch_norm.can_track(ranks, *running):
                assert self.num_batches_tracked is not None
                self.num_batches_tracked += 1
                mean, scale = fused_batch_norm.combine(batch, ranks, self.eps, *running)
            else:
                # With a momentum of 1, these become the batch's own.
                own_mean, variance = ranks.new_zeros((2, batch.shape[1]))
                mean, scale = fused_batch_norm.combine(batch, ranks, self.eps, own_mean, variance, 1.0)
                if self.training:
                    self._track(own_mean, variance.where(ranks[:, -1].sum() > 1, 0))
        output: Tensor = fused_batch_norm.Normalise.apply(
            batch, self.weight, self.bias, mean, scale, ranks[:, -1], self.eps
        )
        return output

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None or self.num_batches_tracked is None:
            return
        self.num_batches_tracked += 1
        weight: Any = self.momentum
        if weight is None:
            weight = (1 / self.num_batches_tracked.double()).to(self.running_mean.dtype)
        self.running_mean.lerp_(mean.to(self.running_mean.dtype), weight)
        self.running_var.lerp_(variance.to(self.running_var.dtype), weight)
