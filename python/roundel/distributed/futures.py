"""Completes PyTorch's futures."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch


@functools.cache
def _own_stream(gpu: int) -> torch.cuda.Stream:
    """It waits for the operation, so that the program's stream need not until it takes the value."""
    return torch.cuda.Stream(gpu, priority=-1)


def _fail(future: "torch.futures.Future[Any]", error: Exception) -> None:
    """On a thread with no other frames. PyTorch's C++ keeps those in which the error is raised, and all their
    callers, where the collector cannot see it: a model among their variables would never be freed."""
    error.__context__ = None
    thread = threading.Thread(target=future.set_exception, args=(error.with_traceback(None),))
    thread.start()
    thread.join()
    error.__traceback__ = None


def make(gpu: int, get_value: Callable[[], Any]) -> "tuple[torch.futures.Future[Any], Callable[[], None]]":
    """Gives a future, and a function that completes it with that value or its exception. `gpu` may be -1."""
    devices: list[Any] | None = None if gpu < 0 else [torch.device("cuda", gpu)]
    given: torch.futures.Future[Any] = torch.futures.Future(devices=devices)

    def fulfil() -> None:
        try:
            value = get_value()
        except Exception as error:
            _fail(given, error)
        else:
            given.set_result(value)

    def fulfil_on_gpu() -> None:
        with torch.cuda.device(gpu), torch.cuda.stream(_own_stream(gpu)):
            fulfil()

    # PyTorch's C++ would take an exception that is set for the value. One that a callback raises is an error.
    return given.then(torch.futures.Future.value), fulfil if gpu < 0 else fulfil_on_gpu
