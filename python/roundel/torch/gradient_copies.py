"""Copies gradients into their bucket, and notices if they are written to afterwards.

A write through `.data` changes no version, so one gradient of each bucket is watched in another way too.
In add(), None stands for zeros. After finish(), all of the copies are made or on the current stream.
"""

import contextlib

import torch
from torch import Tensor

from roundel.torch import streams

# Beyond this, a second pass over a gradient takes longer than the launch of a kernel of its own.
_LARGEST_BATCHED_BYTES = 8 << 20


class CpuCopies:
    def __init__(self) -> None:
        self._sample: tuple[Tensor, Tensor] | None = None

    def add(self, slot: Tensor, gradient: Tensor | None) -> None:
        with torch.no_grad():
            if gradient is None or gradient.is_sparse:
                _fill(slot, gradient, 1)
                return
            slot.copy_(gradient)
        if self._sample is None and gradient.dim():
            values = gradient.detach()[
                tuple(slice(None, None, -(-length // 4) or 1) for length in gradient.shape)
            ]
            self._sample = (values, values.clone())

    def finish(self) -> None:
        pass

    def has_changed(self) -> bool:
        return self._sample is not None and not torch.allclose(*self._sample, rtol=0, atol=0, equal_nan=True)

    def clear(self) -> None:
        self._sample = None


class GpuCopies:
    """It multiplies by a factor, takes few kernels, and never waits for the GPU."""

    def __init__(self, device: torch.device, factor: float) -> None:
        self._device = device
        self._factor = factor
        self._waiting: list[tuple[Tensor, Tensor | None, int]] = []  # With the stream that has made it.
        self._watched: Tensor | None = None

    def add(self, slot: Tensor, gradient: Tensor | None) -> None:
        self._waiting.append((slot, gradient, streams.current(self._device.index)))

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._await_other_streams(waiting)
        slots, gradients, dense = [], [], None
        with torch.no_grad():
            for slot, gradient, _ in waiting:
                if gradient is None or gradient.is_sparse:
                    _fill(slot, gradient, self._factor)
                    continue
                dense = gradient
                if gradient.nbytes > _LARGEST_BATCHED_BYTES:
                    torch.mul(gradient, self._factor, out=slot)
                else:
                    slots.append(slot)
                    gradients.append(gradient)
            if slots:
                torch._foreach_copy_(slots, gradients)
                if self._factor != 1:
                    torch._foreach_mul_(slots, self._factor)
            if dense is not None:
                self._watch(dense)

    def has_changed(self) -> bool:
        return self._watched is not None and not torch._C._is_cow_tensor(self._watched)

    def clear(self) -> None:
        self._waiting, self._watched = [], None

    def _await_other_streams(self, waiting: list[tuple[Tensor, Tensor | None, int]]) -> None:
        for other in {stream for _, _, stream in waiting} - {streams.current(self._device.index)}:
            current = torch.cuda.current_stream(self._device)
            current.wait_stream(streams.wrap(other, self._device))
            for _, gradient, stream in waiting:
                if stream == other and gradient is not None:
                    gradient.record_stream(current)

    def _watch(self, gradient: Tensor) -> None:
        """Marks its storage as copy-on-write. With the clone gone, the next write copies nothing, and only
        takes the mark off. Memory that PyTorch has not allocated cannot be marked.
        """
        with contextlib.suppress(RuntimeError):
            torch._lazy_clone(gradient)
            self._watched = gradient


def _fill(slot: Tensor, sparse: Tensor | None, factor: float) -> None:
    slot.zero_()
    if sparse is not None:
        slot.add_(sparse, alpha=factor)
