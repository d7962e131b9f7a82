"""This process's one context, and what must be told when it leaves a generation."""

import weakref
from typing import Protocol

from roundel import _native
from roundel.common.exceptions import UsageError

_UNINITIALISED = "Roundel has not been initialised; call init() first"


class Dependant(Protocol):
    def forget_generation(self) -> None:
        """What it had under way has ended, and the ranks may be others now."""


context: _native.Context | None = None
# At most one, since the library allows no more.
state: _native.State | None = None
# Whether this process has been in an elastic function with its peers.
has_trained = False
# How many calls of join() have returned.
joins = 0
dependants: "weakref.WeakSet[Dependant]" = weakref.WeakSet()


def for_question() -> _native.Context:
    if context is None:
        raise ValueError(_UNINITIALISED)
    return context


def for_operation() -> _native.Context:
    if context is None:
        raise UsageError(_UNINITIALISED)
    return context


def join() -> int:
    global joins
    last = for_operation().join()
    joins += 1
    return last


def close_state() -> None:
    global state
    closing, state = state, None
    if closing is not None:
        closing.close()


def end_generation() -> None:
    for dependant in list(dependants):
        dependant.forget_generation()
