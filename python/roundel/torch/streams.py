"""Lets PyTorch's streams wait for collectives, so that the host need not."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor

from roundel.common import session
from roundel.common.collectives import Completion

# Those that have been current since the last commit, by GPU.
_seen: set[tuple[int, int]] = set()


def current(gpu: int) -> int:
    """A cudaStream_t. torch.cuda.current_stream() is too slow to call for each gradient."""
    stream = torch._C._cuda_getCurrentRawStream(gpu)
    _seen.add((gpu, stream))
    return stream


def hold_back_others(gpu: int) -> None:
    """The streams that the program has lately trained on wait for the current one."""
    own = (gpu, current(gpu))
    for other, stream in _seen - {own}:
        wrap(stream, torch.device("cuda", other)).wait_stream(torch.cuda.current_stream(gpu))
    _seen.clear()


def wrap(stream: int, device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.ExternalStream(stream, device) if stream else torch.cuda.default_stream(device)


class Streams:
    """The Streams of roundel.common.collectives."""

    def __init__(self, is_in_step: bool) -> None:
        self._is_in_step = is_in_step
        self._choice: Completion | None = None
        self._context: object = None

    def completion(self) -> Completion:
        context = session.for_operation()
        if self._choice is None or self._context is not context:
            # An elastic job's abort lets garbage through, on which the program might act before its commit.
            default = self._is_in_step or not context.is_elastic()
            at_launch = int(os.environ.get("HOROVOD_ENABLE_ASYNC_COMPLETION") or default)
            self._choice = Completion.AT_LAUNCH if at_launch else Completion.WHEN_DONE
            self._context = context
        return self._choice

    def current(self, gpu: int) -> int:
        return current(gpu)

    def record(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if tensor.is_cuda:
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
