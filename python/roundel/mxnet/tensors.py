"""How the library gets at MXNet's arrays."""

import ctypes
from collections.abc import Sequence
from typing import Any, TypeAlias

import mxnet as mx
import numpy as np

from roundel.common import arguments
from roundel.common.collectives import DTYPES, Collectives, View
from roundel.mxnet import errors

Tensor: TypeAlias = Any  # MXNet has no types.


def _call(function: str, *values: Any) -> None:
    mx.base.check_call(getattr(mx.base._LIB, function)(*values))


def _address(array: Tensor) -> int:
    # Unlike DLPack, this also takes an array that oneDNN has laid out in its own way.
    address = ctypes.c_void_p()
    _call("MXNDArrayWaitToWrite", array.handle)
    _call("MXNDArrayGetData", array.handle, ctypes.byref(address))
    return address.value or 0


def check_sendable(tensor: Tensor, name: str = "") -> None:
    if not isinstance(tensor, mx.nd.NDArray):
        fault = f"expected an NDArray, not {arguments.describe(tensor)}; use mx.nd.array()"
    elif tensor.stype != "default":
        fault = f"a {tensor.stype} array cannot be sent; use tostype('default')"
    elif (dtype := np.dtype(tensor.dtype)).name not in DTYPES:
        fault = f"an array of {(dtype.names or [dtype])[0]} cannot be sent; use astype('float32')"
    else:
        return
    raise errors.InvalidArgumentError(f"{name}: {fault}" if name else fault)


class _Arrays:
    """The Framework of roundel.common.collectives. The engine knows nothing of an operation, so all block."""

    def dense(self, tensor: Tensor) -> Tensor:
        check_sendable(tensor)
        # from_numpy() takes any address.
        return tensor.copy() if _address(tensor) % np.dtype(tensor.dtype).itemsize else tensor

    def view(self, dense: Tensor) -> View:
        gpu = dense.context.device_id if dense.context.device_type == "gpu" else -1
        return (_address(dense), dense.shape, DTYPES.index(np.dtype(dense.dtype).name), gpu, 0)

    def empty(self, like: Tensor, shape: Sequence[int], stream: int) -> Tensor:
        with mx.np_shape():  # Or else a size of 0 means an unknown one.
            array = mx.nd.empty(tuple(shape), like.context, like.dtype)
        return array.as_np_ndarray() if isinstance(like, mx.np.ndarray) else array

    def assign(self, target: Tensor, source: Tensor) -> None:
        source.copyto(target)


collectives: Collectives[Tensor] = Collectives(_Arrays())
