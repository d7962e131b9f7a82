"""Sending tensors in another form, on any framework."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Compressor:
    """Any object with these two methods will do."""

    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        """Gives what is sent, and whatever decompress() needs."""
        raise NotImplementedError

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        raise NotImplementedError


class NoneCompressor(Compressor):
    @staticmethod
    def compress(tensor: T) -> tuple[T, Any]:
        return tensor, None

    @staticmethod
    def decompress(tensor: T, ctx: Any) -> T:
        return tensor


def compressed(
    operation: Callable[..., list[T]], compression: Any, tensors: Sequence[T], *terms: Any
) -> list[T]:
    """Runs `operation` on the compressed tensors and the terms."""
    pairs = [compression.compress(tensor) for tensor in tensors]
    outputs = operation([sent for sent, _ in pairs], *terms)
    return [compression.decompress(output, ctx) for output, (_, ctx) in zip(outputs, pairs, strict=True)]
