"""How the library gets at PyTorch's tensors."""

import ctypes
import io
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from roundel import _native
from roundel.common import exceptions, session
from roundel.common.collectives import DTYPES, Collectives, View
from roundel.common.objects import Loaders
from roundel.torch import streams

_CODES = {getattr(torch, name): code for code, name in enumerate(DTYPES) if hasattr(torch, name)}
_KEPT_IN_PLACE = (Tensor, torch.nn.Parameter)
_ROOM_FOR_NCCL = 2 << 30


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype in _CODES and tensor.layout is torch.strided and (tensor.is_cpu or tensor.is_cuda)


class Tensors:
    """The Framework of roundel.common.collectives, and the TensorAccess of roundel.common.state_adapter."""

    types: tuple[type, ...] = (Tensor,)

    def __init__(self) -> None:
        self._gpu: int | None = None

    def note_gpu_of(self, tensors: Iterable[Tensor]) -> None:
        """Tensors that arrive from other ranks are made there, since a program need not call set_device()."""
        self._gpu = next((tensor.get_device() for tensor in tensors if tensor.is_cuda), self._gpu)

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
        gpu = self._gpu = dense.get_device()
        return (dense.data_ptr(), dense.shape, _CODES[dense.dtype], gpu, streams.current(gpu))

    def empty(self, like: Tensor, shape: Sequence[int], stream: int) -> Tensor:
        if like.is_cpu or streams.current(like.get_device()) == stream:
            return torch.empty(shape, dtype=like.dtype, device=like.device)
        # On the library's thread. Memory that PyTorch hands out is free only in the order of the current
        # stream.
        with torch.cuda.device(like.device), torch.cuda.stream(streams.wrap(stream, like.device)):
            return torch.empty(shape, dtype=like.dtype, device=like.device)

    def assign(self, target: Tensor, source: Tensor) -> None:
        target.detach().copy_(source)

    def identify(self, value: Tensor) -> Hashable:
        if (
            type(value) not in _KEPT_IN_PLACE
            or value.layout is not torch.strided
            or not value.is_contiguous()
        ):
            return None
        gpu = value.get_device()
        return (
            value.data_ptr(),
            value.shape,
            value.dtype,
            streams.current(gpu) if value.is_cuda else None,
            gpu,
        )

    def split(self, value: Any) -> tuple[Tensor, tuple[int, ...] | None] | None:
        if type(value) not in _KEPT_IN_PLACE or not _is_plain(value):
            return None
        tensor = value.detach()
        if tensor.is_contiguous():
            return tensor, None
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        return tensor.permute(order).contiguous(), tuple(map(order.index, range(tensor.dim())))

    def rebuild(self, dense: Tensor, way_back: tuple[int, ...] | None) -> Tensor:
        return dense if way_back is None else dense.permute(way_back)

    def make(self, shape: Sequence[int], dtype: int, on_gpu: bool) -> Tensor:
        device = self._gpu_device() if on_gpu else "cpu"
        return torch.empty(shape, dtype=getattr(torch, DTYPES[dtype]), device=device)

    def loaders(self) -> Loaders:
        return {("torch.storage", "_load_from_bytes"): self._load_storage}

    def version(self, dense: Tensor) -> int:
        return dense._version

    def make_room(self) -> None:
        """NCCL allocates at its first allreduce, when PyTorch's cache may still hold a step's peak."""
        if self._gpu is not None and torch.cuda.mem_get_info(self._gpu)[0] < _ROOM_FOR_NCCL:
            with torch.cuda.device(self._gpu):
                torch.cuda.empty_cache()

    def guard_copies(self) -> None:
        if self._gpu is not None:
            streams.hold_back_others(self._gpu)

    def _gpu_device(self) -> str:
        if self._gpu is not None:
            return f"cuda:{self._gpu}"
        return "cuda" if torch.cuda.is_available() else "cpu"

    def _load_storage(self, data: bytes) -> Any:
        """Left to itself, PyTorch would put it on the GPU that has the sender's number."""

        def place(storage: Any, location: str) -> Any:
            return torch.serialization.default_restore_location(
                storage, self._gpu_device() if location.startswith("cuda") else location
            )

        return torch.load(io.BytesIO(data), map_location=place, weights_only=False)


TENSORS = Tensors()
# For the program's own calls.
collectives = Collectives(TENSORS, streams.Streams(is_in_step=False))
# For gradients and batch statistics, which the program sees only through the step's result.
step_collectives = Collectives(TENSORS, streams.Streams(is_in_step=True))
exceptions.gpu_memory_error = torch.cuda.OutOfMemoryError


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
