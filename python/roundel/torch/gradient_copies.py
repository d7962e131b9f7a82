"""Copies gradients into their bucket.

In add(), None stands for zeros. After finish(), all of the copies are made or on the current stream.
"""

import torch
from torch import Tensor

from roundel.torch import streams
from roundel.torch.gradient_changes import GradientWatch

# Beyond this, a second pass over a gradient takes longer than the launch of a kernel of its own.
_LARGEST_BATCHED_BYTES = 8 << 20


class CpuCopies:
    def add(self, slot: Tensor, gradient: Tensor | None, watch: GradientWatch) -> None:
        with torch.no_grad():
            if gradient is None or gradient.is_sparse:
                _fill(slot, gradient, 1)
            else:
                slot.copy_(gradient)
            watch.mark()

    def finish(self) -> None:
        pass

    def clear(self) -> None:
        pass


class GpuCopies:
    """It multiplies by a factor, takes few kernels, and never waits for the GPU."""

    def __init__(self, device: torch.device, factor: float) -> None:
        self._device = device
        self._factor = factor
        self._waiting: list[tuple[Tensor, Tensor | None, int]] = []  # With the stream that has made it.
        self._watches: list[GradientWatch] = []

    def add(self, slot: Tensor, gradient: Tensor | None, watch: GradientWatch) -> None:
        self._waiting.append((slot, gradient, streams.current(self._device.index)))
        self._watches.append(watch)

    def finish(self) -> None:
        waiting, watches = self._waiting, self._watches
        self.clear()
        self._await_other_streams(waiting)
        slots, gradients = [], []
        with torch.no_grad():
            for slot, gradient, _ in waiting:
                if gradient is None or gradient.is_sparse:
                    _fill(slot, gradient, self._factor)
                elif gradient.nbytes > _LARGEST_BATCHED_BYTES:
                    torch.mul(gradient, self._factor, out=slot)
                else:
                    slots.append(slot)
                    gradients.append(gradient)
            if slots:
                torch._foreach_copy_(slots, gradients)
                if self._factor != 1:
                    torch._foreach_mul_(slots, self._factor)
            for watch in watches:
                watch.mark()

    def clear(self) -> None:
        self._waiting, self._watches = [], []

    def _await_other_streams(self, waiting: list[tuple[Tensor, Tensor | None, int]]) -> None:
        for other in {stream for _, _, stream in waiting} - {streams.current(self._device.index)}:
            current = torch.cuda.current_stream(self._device)
            current.wait_stream(streams.wrap(other, self._device))
            for _, gradient, stream in waiting:
                if stream == other and gradient is not None:
                    gradient.record_stream(current)


def _fill(slot: Tensor, sparse: Tensor | None, factor: float) -> None:
    slot.zero_()
    if sparse is not None:
        slot.add_(sparse, alpha=factor)
