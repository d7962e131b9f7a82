"""Where a DLPack capsule's tensor lies."""

import ctypes

_CUDA = 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_open = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def locate(capsule: object) -> tuple[int, bool]:
    """Gives the address, and whether it is on a GPU. The capsule is not consumed."""
    tensor = _open(capsule, b"dltensor").contents
    return tensor.data + tensor.byte_offset, tensor.device_type == _CUDA
