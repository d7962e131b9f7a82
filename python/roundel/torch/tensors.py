"""How the library gets at PyTorch's tensors."""

import ctypes
import io
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from roundel import _native
from roundel.common import exceptions, session
from roundel.common.collectives import DTYPES, STATE_DTYPES, Collectives, View
from roundel.common.objects import Loaders
from roundel.torch import streams

_CODES = {getattr(torch, name): code for code, name in enumerate(DTYPES) if hasattr(torch, name)}
# The order of the axes; or that and the type, for a tensor that is kept as bytes. Checkpoints hold it.
_WayBack: TypeAlias = tuple[int, ...] | dict[str, Any] | None
_KEPT_IN_PLACE = (Tensor, torch.nn.Parameter)
_INTEGERS = {1: torch.int8, 2: torch.int16}
_ROOM_FOR_NCCL = 2 << 30


def _has_memory(tensor: Tensor) -> bool:
    """Whether its elements lie at its address, which a subclass that wraps other tensors lacks."""
    return (
        tensor.layout is torch.strided
        and (tensor.is_cpu or tensor.is_cuda)
        and not (tensor.is_nested or tensor.is_quantized)
        and (type(tensor) in _KEPT_IN_PLACE or tensor.numel() == 0 or tensor.data_ptr() != 0)
    )


def _refusal(tensor: Tensor) -> ValueError:
    if tensor.is_sparse:
        fix = "use sparse_allreduce_async or to_dense()"
    elif hasattr(tensor, "placements"):
        fix = "use to_local() or full_tensor()"
    else:
        fix = "convert it to a plain, dense tensor of a common type, on the CPU or a GPU"
    kind = "nested tensor" if tensor.is_nested else type(tensor).__name__
    return ValueError(f"a {tensor.layout} {kind} of {tensor.dtype} on {tensor.device} cannot be sent; {fix}")


def _as_bytes(tensor: Tensor) -> Tensor:
    """With one more dimension, for the bytes of an element."""
    return tensor.unsqueeze(-1).view(torch.uint8)


def movable(tensor: Tensor) -> Tensor:
    """The same memory, in a type that the library knows."""
    is_unknown = isinstance(tensor, Tensor) and tensor.dtype not in _CODES and _has_memory(tensor)
    return _as_bytes(tensor.detach()) if is_unknown else tensor


def fingerprints(tensors: Sequence[Tensor]) -> list[int]:
    """Sums of the bits as integers, which no order of adding changes. It waits once for each device."""
    sums: dict[torch.device, dict[int, Tensor]] = {}
    for index, tensor in enumerate(tensors):
        if _has_memory(tensor):
            integer = _INTEGERS.get(tensor.element_size(), torch.int32)
            bits = tensor.detach().resolve_conj().unsqueeze(-1).view(integer)
            sums.setdefault(tensor.device, {})[index] = bits.sum(dtype=integer)
    numbers = [0] * len(tensors)
    for part in sums.values():
        for index, number in zip(part, torch.stack(list(part.values())).tolist(), strict=True):
            numbers[index] = number
    return numbers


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
        if tensor.dtype not in _CODES or not _has_memory(tensor):
            raise _refusal(tensor)
        is_aligned = tensor.data_ptr() % tensor.element_size() == 0
        if is_aligned and tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj():
            return tensor
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor.detach())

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
        # An expanded tensor has one element for many. The mode also allows a target that was made in it.
        distinct = tuple(slice(None if stride else 1) for stride in target.stride())
        with torch.inference_mode():
            target.detach()[distinct].copy_(source[distinct])

    def identify(self, value: Tensor) -> Hashable:
        if (
            type(value) not in _KEPT_IN_PLACE
            or value.layout is not torch.strided
            or not value.is_contiguous()
            or value.is_conj()
            or value.is_neg()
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

    def split(self, value: Any) -> tuple[Tensor, _WayBack] | None:
        if type(value) not in _KEPT_IN_PLACE or not _has_memory(value):
            return None
        tensor = value.detach().resolve_conj().resolve_neg()
        axes = None
        if not tensor.is_contiguous():
            order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
            tensor, axes = tensor.permute(order).contiguous(), tuple(map(order.index, range(tensor.dim())))
        name = str(tensor.dtype).removeprefix("torch.")
        return (tensor, axes) if name in STATE_DTYPES else (_as_bytes(tensor), {"dtype": name, "axes": axes})

    def rebuild(self, dense: Tensor, way_back: _WayBack) -> Tensor:
        if isinstance(way_back, dict):
            return self.rebuild(dense.view(getattr(torch, way_back["dtype"])).squeeze(-1), way_back["axes"])
        return dense if way_back is None else dense.permute(way_back)

    def make(self, shape: Sequence[int], dtype: int, on_gpu: bool) -> Tensor:
        return torch.empty(shape, dtype=getattr(torch, DTYPES[dtype]), device=self.device_for(on_gpu))

    def device_for(self, on_gpu: bool) -> str:
        """Of a tensor that arrives."""
        return self._gpu_device() if on_gpu else "cpu"

    def loaders(self) -> Loaders:
        return {("torch.storage", "_load_from_bytes"): self._load_storage}

    def version(self, dense: Tensor) -> int:
        return 0 if dense.is_inference() else dense._version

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
