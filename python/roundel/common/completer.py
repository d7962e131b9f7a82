"""Runs Python's callbacks for requests, so that the library's threads never wait for the interpreter."""

import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable

from roundel import _native

_TOKEN_BYTES = 4


class Completer:
    """Calls functions when requests have finished. One may wait for another, as
    PowerSGD's does, so one thread is always kept free."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._calls: dict[int, Callable[[], object]] = {}
        self._tokens = itertools.count()
        self._pipe: tuple[int, int] | None = None
        self._threads = 0
        self._busy = 0

    def call_after(self, request: _native.Request, call: Callable[[], object]) -> None:
        token = next(self._tokens) % (1 << 8 * _TOKEN_BYTES)
        self._calls[token] = call
        with self._changed:
            if self._pipe is None:
                self._pipe = os.pipe()
                self._add_thread(self._pipe[0])
        request.notify(self._pipe[1], token)

    def drain(self) -> None:
        """After an abort, which finishes all requests. A callback must not overlap a rejoin."""
        with self._changed:
            self._changed.wait_for(lambda: not self._calls and self._busy == 0, timeout=2)

    def wait_for_callbacks(self) -> None:
        """A thread that is inside PyTorch when the interpreter ends would abort the process."""
        with self._changed:
            self._calls.clear()
            self._changed.wait_for(lambda: self._busy == 0, timeout=2)

    def _add_thread(self, pipe: int) -> None:
        self._threads += 1
        threading.Thread(target=self._serve, args=(pipe,), name="roundel-futures", daemon=True).start()

    def _serve(self, pipe: int) -> None:
        while True:
            self._call(int.from_bytes(os.read(pipe, _TOKEN_BYTES), sys.byteorder), pipe)

    def _call(self, token: int, pipe: int) -> None:
        with self._changed:
            call = self._calls.pop(token, None)
            if call is None:
                return
            self._busy += 1
            if self._busy == self._threads:
                self._add_thread(pipe)
        try:
            call()
        except Exception:
            traceback.print_exc()
        finally:
            del call
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()


COMPLETER = Completer()
