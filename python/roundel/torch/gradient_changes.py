"""Notices that a gradient has changed after it was copied into its bucket."""

import contextlib
import weakref

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

# Of the storage. Unlike data_ptr(), it does not count as a write.
_address_of = vars(torch._C)["_data_address"]


class _Mark:
    """A write through `.data` or NumPy changes no version, so a storage is marked as copy-on-write.

    With the clone gone, the next write copies nothing, and only takes the mark off.
    """

    __slots__ = ("__weakref__", "address")

    def __init__(self, values: Tensor) -> None:
        torch._lazy_clone(values)
        self.address = _address_of(values)

    def is_on(self, values: Tensor) -> bool:
        return (
            torch._C._is_cow_tensor(values)
            and _address_of(values) == self.address
            and _marks.get(self.address) is self
        )


# The newest of each storage. Gradients can share one, as those of torch.cat's inputs do.
_marks: "weakref.WeakValueDictionary[int, _Mark]" = weakref.WeakValueDictionary()


class GradientWatch:
    """Memory that NumPy has a view of, or that PyTorch has not allocated, always counts as changed."""

    __slots__ = ("_gradient", "_mark", "_parameter", "_version")

    def __init__(self, parameter: Tensor) -> None:
        self._parameter = parameter
        self._gradient = gradient = parameter.grad
        self._version = 0 if gradient is None else gradient._version
        self._mark: _Mark | None = None

    @_disable_dynamo
    def mark(self) -> None:
        """Once the copy has been made, since that may take the mark off."""
        values = self._values()
        if values is None or not values.untyped_storage().resizable():
            return
        with contextlib.suppress(RuntimeError):
            mark = _marks.get(_address_of(values))
            if mark is None or not mark.is_on(values):
                mark = _Mark(values)
            self._mark = _marks[mark.address] = mark

    @_disable_dynamo
    def has_changed(self) -> bool:
        gradient = self._parameter.grad
        if gradient is not self._gradient or (gradient is not None and gradient._version != self._version):
            return True
        values = self._values()
        return values is not None and not (self._mark is not None and self._mark.is_on(values))

    def _values(self) -> Tensor | None:
        gradient = self._gradient
        values = gradient._values() if gradient is not None and gradient.is_sparse else gradient
        return values if values is not None and values.numel() else None
