"""Notices that a gradient has changed after it was copied into its bucket."""

import contextlib

import torch
from torch import Tensor

# Unlike data_ptr(), it does not count as a write.
_address_of = vars(torch._C)["_data_address"]


class GradientWatch:
    """A write through `.data` or NumPy changes no version, so the storage is also marked as copy-on-write.

    With the clone gone, the next write copies nothing, and only takes the mark off. Memory that PyTorch has
    not allocated cannot be marked, and always counts as changed.
    """

    __slots__ = ("_address", "_gradient", "_parameter", "_version")

    def __init__(self, parameter: Tensor) -> None:
        self._parameter = parameter
        self._gradient = gradient = parameter.grad
        self._version = 0 if gradient is None else gradient._version
        self._address = 0

    def mark(self) -> None:
        """Once the copy has been made, since that may take the mark off."""
        if (values := self._values()) is not None:
            with contextlib.suppress(RuntimeError):
                torch._lazy_clone(values)
                self._address = _address_of(values)

    def has_changed(self) -> bool:
        gradient = self._parameter.grad
        if gradient is not self._gradient or (gradient is not None and gradient._version != self._version):
            return True
        values = self._values()
        return values is not None and not (
            torch._C._is_cow_tensor(values) and _address_of(values) == self._address
        )

    def _values(self) -> Tensor | None:
        gradient = self._gradient
        values = gradient._values() if gradient is not None and gradient.is_sparse else gradient
        return values if values is not None and values.numel() else None
