"""Sending floating-point tensors in a narrower type."""

from typing import Any, ClassVar

import tensorflow as tf

from roundel.common.compression import Compressor as Compressor
from roundel.common.compression import NoneCompressor as NoneCompressor
from roundel.tensorflow.tensors import Tensor


class _Cast(Compressor):
    dtype: ClassVar[Any]

    @classmethod
    def compress(cls, tensor: Tensor) -> tuple[Tensor, Any]:
        return tf.cast(tensor, cls.dtype) if tensor.dtype.is_floating else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Tensor, ctx: Any) -> Tensor:
        return tf.cast(tensor, ctx)


class FP16Compressor(_Cast):
    dtype = tf.float16


class BF16Compressor(_Cast):
    dtype = tf.bfloat16


class Compression:
    none = NoneCompressor
    fp16 = FP16Compressor
    bf16 = BF16Compressor
