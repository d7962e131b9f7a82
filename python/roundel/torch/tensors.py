"""How the library gets at PyTorch's tensors."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from roundel import _native
from roundel.common import session
from roundel.common.collectives import DTYPES, Collectives, View

_CODES = {getattr(torch, name): code for code, name in enumerate(DTYPES) if hasattr(torch, name)}


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype in _CODES and tensor.layout is torch.strided and (tensor.is_cpu or tensor.is_cuda)


class Tensors:
    """The Framework of roundel.common.collectives, and the TensorAccess of roundel.common.keeper."""

    def dense(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise ValueError(f"expected a torch.Tensor, not {type(tensor).__name__}; use torch.as_tensor()")
        if not _is_plain(tensor):
            fix = (
                "sparse_allreduce_async"
                if tensor.is_sparse
                else "a dense one of real numbers, on the CPU or a GPU"
            )
            raise ValueError(
                f"a {tensor.layout} tensor of {tensor.dtype} on {tensor.device} cannot be sent; use {fix}"
            )
        if tensor.is_contiguous() and not tensor.is_neg():
            return tensor
        return tensor.detach().resolve_neg().contiguous()

    def view(self, dense: Tensor) -> View:
        if dense.is_cpu:
            return (dense.data_ptr(), dense.shape, _CODES[dense.dtype], -1, 0)
        stream = torch.cuda.current_stream(dense.device).cuda_stream
        return (dense.data_ptr(), dense.shape, _CODES[dense.dtype], dense.get_device(), stream)

    def empty(self, like: Tensor, shape: Sequence[int], stream: int) -> Tensor:
        if like.is_cpu or torch.cuda.current_stream(like.device).cuda_stream == stream:
            return torch.empty(shape, dtype=like.dtype, device=like.device)
        # On the library's thread. Memory that PyTorch hands out is free only in the order of the current
        # stream.
        own = (
            torch.cuda.ExternalStream(stream, like.device)
            if stream
            else torch.cuda.default_stream(like.device)
        )
        with torch.cuda.stream(own):
            return torch.empty(shape, dtype=like.dtype, device=like.device)

    def assign(self, target: Tensor, source: Tensor) -> None:
        target.detach().copy_(source)

    def split(self, value: Any) -> tuple[Tensor, tuple[int, ...] | None] | None:
        if type(value) not in (Tensor, torch.nn.Parameter) or not _is_plain(value):
            return None
        tensor = value.detach()
        if tensor.is_contiguous():
            return tensor, None
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        return tensor.permute(order).contiguous(), tuple(map(order.index, range(tensor.dim())))

    def rebuild(self, dense: Tensor, way_back: tuple[int, ...] | None) -> Tensor:
        return dense if way_back is None else dense.permute(way_back)

    def make(self, shape: Sequence[int], dtype: int, on_gpu: bool) -> Tensor:
        device = "cuda" if on_gpu and torch.cuda.is_available() else "cpu"
        return torch.empty(shape, dtype=getattr(torch, DTYPES[dtype]), device=device)

    def edition(self, dense: Tensor) -> int:
        return dense._version


TENSORS = Tensors()
collectives = Collectives(TENSORS)


class SharedBuffer:
    """Memory that the host's workers reduce where it lies. It lasts as long as any tensor over it."""

    def __init__(self, count: int, dtype: torch.dtype) -> None:
        size = max(count, 1) * dtype.itemsize
        memory = _native.SharedMemory(session.for_operation(), size)
        self._bytes = (ctypes.c_byte * size).from_address(memory.address)
        vars(self._bytes)["memory"] = memory  # It lives as long as any tensor on these bytes.
        self._dtype = dtype

    def part(self, first: int, count: int) -> Tensor:
        """With a storage of its own, so that saving it saves no more."""
        if count == 0:
            return torch.empty(0, dtype=self._dtype)
        return torch.frombuffer(
            self._bytes, dtype=self._dtype, count=count, offset=first * self._dtype.itemsize
        )
