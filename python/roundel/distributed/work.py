"""An operation under way, as PyTorch wants it."""

import collections
import copy
import sys
import threading
from collections.abc import Sequence
from datetime import timedelta
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from roundel import _native
from roundel.common.completer import COMPLETER
from roundel.common.exceptions import AbortedError
from roundel.distributed import futures
from roundel.distributed.views import Views

_MILLISECOND = timedelta(milliseconds=1)
# The C++ of an old PyTorch holds work but not its Python part, without which a wait would never return. So
# that of finished work lives on for a while, with no tensors.
_remains: "collections.deque[Work] | None" = (
    collections.deque(maxlen=1 << 14) if torch.__version__ < "2.8" else None
)
_copying = threading.Lock()


class Work(c10d.Work):
    """Several threads may wait for it. On a GPU a wait is for the launch, and makes the current stream wait
    for the rest."""

    error: Exception | None = None
    # For a send or a receive: those of the group.
    ranks: Sequence[int] = ()
    parts: "Sequence[Work]" = ()
    _is_error_known = False
    _copied: torch.cuda.Event | None = None
    _future: "torch.futures.Future[Any] | None" = None

    def __init__(self, outputs: list[Any], keeper: "dict[int, Work]") -> None:
        """`keeper` has it by its id until somebody has waited, since to free a request would wait for it."""
        super().__init__()
        self._keeper = keeper
        self.outputs = outputs
        self.views = Views()
        self.requests: list[_native.Request] = []

    @staticmethod
    def of_all(parts: "list[Work]") -> "Work":
        whole = Work([output for part in parts for output in part.outputs], {})
        whole.parts = parts
        whole.requests = [request for part in parts for request in part.requests]
        whole.views.gpu = max((part.views.gpu for part in parts), default=-1)
        return whole

    def __del__(self) -> None:
        if self.error and not self._is_error_known and not isinstance(self.error, AbortedError):
            print(
                f"roundel: an operation has failed, and nobody waited for it: {self.error}", file=sys.stderr
            )
        if _remains is not None:
            self.outputs, self.requests, self.views, self._future = [], [], Views(), None
            _remains.append(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and not all(
            request.wait_for(max(timeout // _MILLISECOND, 1)) for request in self.requests
        ):
            raise RuntimeError(f"Operation timed out after {timeout.total_seconds():g} s; it goes on")
        for part in self.parts:
            part.wait()
        self.conclude()
        if self.error:
            self._is_error_known = True
            # A copy, since its traceback would keep this work and its tensors until the next collection.
            raise copy.copy(self.error)
        return True

    def conclude(self) -> None:
        """A wait that leaves the error to another."""
        views = self.views
        stream = None if views.gpu < 0 else torch._C._cuda_getCurrentRawStream(views.gpu)
        for request in self.requests:
            try:
                request.wait(stream)
            except Exception as error:
                self.error = self.error or error.with_traceback(None)
        if views.copies and not self.error:
            self._copy_back()
        if self._copied is not None:
            torch.cuda.current_stream(views.gpu).wait_event(self._copied)
        self._keeper.pop(id(self), None)

    def _copy_back(self) -> None:
        views = self.views
        with _copying:
            views.copy_back()
            if views.copies and views.gpu >= 0:
                self._copied = torch.cuda.current_stream(views.gpu).record_event()
                self._record_stream(each for pair in views.copies for each in pair)
            views.copies = []

    def _record_stream(self, tensors: Any) -> None:
        for tensor in tensors:
            tensor.record_stream(torch.cuda.current_stream(self.views.gpu))

    def has_finished(self) -> bool:
        return all(request.poll() for request in self.requests)

    def retire(self) -> bool:
        """Returns whether it has finished, so that its group need not keep it."""
        if not self.has_finished():
            return False
        # A wait would make the current stream wait too.
        if self.views.gpu < 0 or self.views.copies:
            self.conclude()
        return True

    def is_completed(self) -> bool:
        if not self.has_finished():
            return False
        self.conclude()
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def result(self) -> list[Tensor]:
        return self.outputs

    def source_rank(self) -> int:
        self.wait()
        return self.ranks.index(self.requests[0].source)

    _source_rank = source_rank

    def get_future(self) -> "torch.futures.Future[Any]":
        if self._future is None:
            gpu = self.views.gpu
            self._future, fulfil = futures.make(gpu, self._outputs_on_current_stream)
            if self.requests and not self._must_keep_order(sys._getframe().f_back):
                COMPLETER.call_after(self.requests[-1], fulfil)
            else:
                fulfil()
        return self._future

    def _must_keep_order(self, caller: FrameType | None) -> bool:
        """Whether the future is completed before it is returned, as NCCL's are.

        The callbacks of a communication hook may submit collectives. On another thread they would race with
        the next bucket's, and ranks would sum tensors that do not belong together. DDP's own C++ has none.
        """
        is_from_python = caller is not None and "get_future" in caller.f_code.co_names
        is_in_backward = torch._C._current_graph_task_id() != -1
        return is_from_python and not self.ranks and (is_in_backward or self.views.gpu >= 0)

    def _outputs_on_current_stream(self) -> list[Any]:
        self.wait()
        if self.views.gpu >= 0:
            self._record_stream(self.views.kept)
        return self.outputs
