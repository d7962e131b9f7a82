"""Sending floating-point tensors in a narrower type."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from roundel.common.compression import Compressor as Compressor
from roundel.common.compression import NoneCompressor as NoneCompressor


class _Cast(Compressor):
    dtype: ClassVar[torch.dtype]

    @classmethod
    def compress(cls, tensor: Tensor) -> tuple[Tensor, Any]:
        return tensor.to(cls.dtype) if tensor.is_floating_point() else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Tensor, ctx: Any) -> Tensor:
        return tensor.to(dtype=ctx)


class FP16Compressor(_Cast):
    dtype = torch.float16


class BF16Compressor(_Cast):
    dtype = torch.bfloat16


class Compression:
    none = NoneCompressor
    fp16 = FP16Compressor
    bf16 = BF16Compressor
