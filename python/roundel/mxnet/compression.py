"""Sending floating-point arrays in a narrower type."""

from typing import Any

import numpy as np

from roundel.common.compression import Compressor as Compressor
from roundel.common.compression import NoneCompressor as NoneCompressor
from roundel.mxnet.tensors import Tensor


class FP16Compressor(Compressor):
    @staticmethod
    def compress(tensor: Tensor) -> tuple[Tensor, Any]:
        is_float = np.dtype(tensor.dtype).kind == "f"
        return tensor.astype("float16", copy=False) if is_float else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Tensor, ctx: Any) -> Tensor:
        return tensor.astype(ctx, copy=False)


class Compression:
    none = NoneCompressor
    fp16 = FP16Compressor
