"""Reading what a job has written to its --checkpoint-dir."""

import ctypes
import io
import os
from typing import Any

import torch

from roundel import _native
from roundel.common.exceptions import HorovodInternalError
from roundel.common.state_adapter import unpack
from roundel.torch.tensors import TENSORS


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Gives the state's attributes, from a checkpoint or the newest whole one of a folder. It needs no job.

    A model or an optimizer comes as its state_dict, and tensors are on the CPU. Shards come as whole tensors,
    and what differs between ranks is rank 0's. As with any pickle, open only what you trust.
    """
    tensors: dict[str, torch.Tensor] = {}

    def provide(name: str, shape: list[int], dtype: int) -> int:
        tensors[name] = TENSORS.make(shape, dtype, on_gpu=False)
        return tensors[name].data_ptr()

    def find(stand_in: tuple[str, Any]) -> torch.Tensor:
        name, way_back = stand_in
        if isinstance(way_back, str):  # The type of a variable of Keras's or TensorFlow's.
            return tensors[name].view(getattr(torch, way_back))
        return TENSORS.rebuild(tensors[name], way_back)

    def load_storage(data: bytes) -> Any:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)

    try:
        _native.read_checkpoint(os.fsencode(path), provide)
    except HorovodInternalError as error:
        raise OSError(str(error)) from None
    if "python" not in tensors:
        return tensors
    attributes: dict[str, Any] = {}
    for part in (tensors[name] for name in ("python", "python.rank") if name in tensors):
        metadata = ctypes.string_at(part.data_ptr(), part.numel())
        contents = unpack(metadata, find, dict.fromkeys(TENSORS.loaders(), load_storage))
        attributes |= contents.values | contents.tensor_holders
    return attributes
