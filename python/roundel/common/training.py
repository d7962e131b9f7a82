"""Tells the launcher whether this worker has finished its training, which its exit status cannot."""

import contextlib
import inspect
import itertools
import signal
import sys
import traceback
from collections.abc import Iterator

from roundel import _native

_depth = 0


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Around an elastic function. If the program breaks out of it on purpose, its exit status decides."""
    global _depth
    _native.begin_training()
    watch_for_sigterm()
    _depth += 1
    try:
        yield
    except BaseException as error:
        if _is_error(error) or _comes_from_signal_handler(error) or _native.has_had_sigterm():
            _native.end_training(False)
        raise
    finally:
        _depth -= 1
    if _depth == 0:
        _native.end_training(True)


def watch_for_sigterm() -> None:
    """Without a handler of the program's own, the signal ends the worker and needs no watching."""
    if callable(signal.getsignal(signal.SIGTERM)):
        _native.watch_for_sigterm()


def leave_if_terminated() -> None:
    """As an unfinished worker, if the program's handler has let it outlive a SIGTERM."""
    if _native.has_had_sigterm():
        sys.exit(128 + signal.SIGTERM)


def _is_error(error: BaseException) -> bool:
    """SystemExit and StopIteration are none, nor is a program's own class such as EarlyStop."""
    kind = type(error)
    is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return kind.__name__.endswith("Error") or (is_pythons and kind not in (SystemExit, StopIteration))


def _comes_from_signal_handler(error: BaseException) -> bool:
    """A handler that has removed itself is still known by its argument, the frame that it has interrupted."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in itertools.pairwise(frames):
        names, rest, _, values = inspect.getargvalues(frame)
        arguments = [*map(values.get, names), *values.get(rest or "", ())]
        if frame.f_code in handlers or any(each is caller for each in arguments):
            return True
    return False
