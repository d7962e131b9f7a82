"""A collective's failure as one of tf.errors, also out of a graph, which lets only text through."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from roundel.common.exceptions import AbortedError, HorovodInternalError, UsageError

_ABORTED = "Roundel's collective was aborted: "
_MISUSED = "Roundel's collective cannot run: "


class FailedPreconditionError(tf.errors.FailedPreconditionError, tf.errors.InvalidArgumentError):
    """A mismatch in a graph. TensorFlow reports it as the second class, so programs may catch that too."""

    def __init__(self, node_def: Any, op: Any, message: str, *args: Any) -> None:
        tf.errors.OpError.__init__(self, node_def, op, message, tf.errors.FAILED_PRECONDITION, *args)


def _new_invalid_argument(kind: Any, *args: Any, **_: Any) -> Any:
    is_ours = kind is tf.errors.InvalidArgumentError and len(args) > 2 and _MISUSED in str(args[2])
    return Exception.__new__(FailedPreconditionError if is_ours else kind, *args)


# No exception of a tf.py_function becomes a FailedPreconditionError, so the class is chosen by the text.
tf.errors.InvalidArgumentError.__new__ = staticmethod(_new_invalid_argument)


@contextlib.contextmanager
def as_tensorflows() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
    except UsageError as error:
        raise tf.errors.FailedPreconditionError(None, None, str(error)) from None
    except NotImplementedError as error:
        raise tf.errors.UnimplementedError(None, None, str(error)) from None
    except MemoryError as error:
        raise tf.errors.ResourceExhaustedError(None, None, str(error)) from None
    except HorovodInternalError as error:
        raise tf.errors.UnknownError(None, None, f"{_ABORTED}{error}") from None


@contextlib.contextmanager
def out_of_graph() -> Iterator[None]:
    """TensorFlow makes a ValueError an InvalidArgumentError, a MemoryError a ResourceExhaustedError, a
    NotImplementedError an UnimplementedError, and most others an UnknownError.
    """
    try:
        yield
    except (UsageError, tf.errors.FailedPreconditionError) as error:
        raise ValueError(f"{_MISUSED}{error}") from None
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(str(error)) from None
    except tf.errors.UnimplementedError as error:
        raise NotImplementedError(error.message) from None
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError(error.message) from None
    except HorovodInternalError as error:
        raise AbortedError(f"{_ABORTED}{error}") from None


@contextlib.contextmanager
def aborts_as_roundels() -> Iterator[None]:
    """Raises an AbortedError for the UnknownError of a collective, and for no other."""
    try:
        yield
    except tf.errors.UnknownError as error:
        _, is_ours, reason = error.message.partition(_ABORTED)
        if not is_ours:
            raise
        raise AbortedError(reason.partition("\n")[0]) from error
