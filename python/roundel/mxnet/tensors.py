"""How the library gets at MXNet's arrays."""

import ctypes
from collections.abc import Sequence
from typing import Any, TypeAlias

import mxnet as mx
import numpy as np

from roundel.common import arguments
from roundel.common.collectives import DTYPES, Collectives, View

Tensor: TypeAlias = Any  # MXNet has no types.


def _call(function: str, *values: Any) -> None:
    mx.base.check_call(getattr(mx.base._LIB, function)(*values))


class _Arrays:
    """The Framework of roundel.common.collectives. The engine knows nothing of an operation, so all block."""

    def dense(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, mx.nd.NDArray):
            raise ValueError(f"expected an NDArray, not {arguments.describe(tensor)}; use mx.nd.array()")
        if tensor.stype != "default":
            raise ValueError(f"a {tensor.stype} array cannot be sent; use tostype('default')")
        if np.dtype(tensor.dtype).name not in DTYPES:
            raise ValueError(f"an array of {tensor.dtype} cannot be sent; use astype('float32')")
        return tensor

    def view(self, dense: Tensor) -> View:
        # Unlike DLPack, this also takes an array that oneDNN has laid out in its own way.
        address = ctypes.c_void_p()
        _call("MXNDArrayWaitToWrite", dense.handle)
        _call("MXNDArrayGetData", dense.handle, ctypes.byref(address))
        gpu = dense.context.device_id if dense.context.device_type == "gpu" else -1
        return (address.value or 0, dense.shape, DTYPES.index(np.dtype(dense.dtype).name), gpu, 0)

    def empty(self, like: Tensor, shape: Sequence[int], stream: int) -> Tensor:
        with mx.np_shape():  # Or else a size of 0 means an unknown one.
            array = mx.nd.empty(tuple(shape), like.context, like.dtype)
        return array.as_np_ndarray() if isinstance(like, mx.np.ndarray) else array

    def assign(self, target: Tensor, source: Tensor) -> None:
        source.copyto(target)


ARRAYS = _Arrays()
collectives: Collectives[Tensor] = Collectives(ARRAYS)
