"""How the library sees the tensors of one operation."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from roundel.common.collectives import DTYPES, View

_CODES = {getattr(torch, name): code for code, name in enumerate(DTYPES)}
_BYTES = _CODES[torch.uint8]


class Views:
    """PyTorch's back ends look only at the number of elements, so every view is flat."""

    __slots__ = ("await_writers", "copies", "gpu", "kept")

    def __init__(self) -> None:
        # While the group has earlier work, this is told of each tensor, and whether it is about to be copied.
        self.await_writers: Callable[[Tensor, bool], None] | None = None
        # The memory of the views.
        self.kept: list[Tensor] = []
        # Each target, with the tensor that the library writes in its place.
        self.copies: list[tuple[Tensor, Tensor]] = []
        self.gpu = -1

    def of(
        self, tensor: Tensor, *, is_written: bool = False, is_reduced: bool = False, is_copied: bool = False
    ) -> View:
        if tensor.layout is not torch.strided:
            raise ValueError(f"a {tensor.layout} tensor cannot be sent this way; use to_dense()")
        dtype = tensor.dtype
        address = tensor.data_ptr()
        if not tensor.is_contiguous() or address % dtype.itemsize or tensor.is_conj() or tensor.is_neg():
            is_copied = True
        if self.await_writers:
            self.await_writers(tensor, is_copied)
        if is_copied:
            dense = torch.empty(tensor.shape, dtype=dtype, device=tensor.device).copy_(tensor.detach())
            if is_written:
                self.copies.append((tensor, dense))
            tensor, address = dense, dense.data_ptr()
        self.kept.append(tensor)
        count = tensor.numel()
        code = _CODES.get(dtype)
        if code is None:
            if is_reduced:
                raise ValueError(f"{dtype} cannot be reduced; convert it to a wider type")
            code, count = _BYTES, count * dtype.itemsize
        if tensor.is_cpu:
            return (address, (count,), code, -1, 0)
        if not tensor.is_cuda:
            raise ValueError(f"a tensor on {tensor.device} cannot be sent; move it to the CPU or a GPU")
        gpu = self.gpu = tensor.get_device()
        return (address, (count,), code, gpu, torch._C._cuda_getCurrentRawStream(gpu))

    def joined(self, tensors: Sequence[Tensor], *, is_reduced: bool = False) -> View:
        """Of inputs, one after another."""
        self._prepare(tensors, is_copied=True)
        return self.of(torch.cat([tensor.detach().reshape(-1) for tensor in tensors]), is_reduced=is_reduced)

    def to_split(self, tensors: Sequence[Tensor]) -> View:
        """Of outputs, one after another."""
        self._prepare(tensors, is_copied=False)
        counts = [tensor.numel() for tensor in tensors]
        whole = torch.empty(sum(counts), dtype=tensors[0].dtype, device=tensors[0].device)
        self.copies += [
            (each, part.view(each.shape)) for each, part in zip(tensors, whole.split(counts), strict=True)
        ]
        return self.of(whole)

    def _prepare(self, tensors: Sequence[Tensor], is_copied: bool) -> None:
        kinds = sorted({f"{tensor.dtype} on {tensor.device}" for tensor in tensors})
        if len(kinds) != 1:
            raise ValueError(
                f"a list must have tensors of one type and device, not {' and '.join(kinds) or 'none'}"
            )
        if self.await_writers:
            for tensor in tensors:
                self.await_writers(tensor, is_copied)

    def copy_back(self) -> None:
        # The mode also allows targets that were made in it.
        with torch.inference_mode():
            for target, written in self.copies:
                target.copy_(written)
