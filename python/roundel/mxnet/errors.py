"""A collective's failure as an MXNetError, which is also of the class that it has in any other framework."""

import contextlib
from collections.abc import Iterator

import mxnet as mx

from roundel.common import exceptions


class InvalidArgumentError(ValueError, mx.MXNetError):
    pass


class UnimplementedError(NotImplementedError, mx.MXNetError):
    pass


class HorovodInternalError(exceptions.HorovodInternalError, mx.MXNetError):
    pass


class UsageError(exceptions.UsageError, HorovodInternalError):
    pass


class AbortedError(exceptions.AbortedError, HorovodInternalError):
    pass


_CLASSES: dict[type, type[Exception]] = {
    ValueError: InvalidArgumentError,
    NotImplementedError: UnimplementedError,
    exceptions.HorovodInternalError: HorovodInternalError,
    exceptions.UsageError: UsageError,
    exceptions.AbortedError: AbortedError,
}


@contextlib.contextmanager
def as_mxnets() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error) not in _CLASSES:
            raise
        raise _CLASSES[type(error)](*error.args).with_traceback(error.__traceback__) from None
