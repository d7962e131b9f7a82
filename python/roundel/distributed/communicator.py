"""One of PyTorch's groups as a named group of the library, with its work under way."""

import collections
import contextlib
import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

from torch import Tensor

from roundel import _native
from roundel.common import session
from roundel.distributed.views import Views
from roundel.distributed.work import Work

# Takes the group, the views, `kept` for the library, and further arguments. Yields what the library returns.
Submit: TypeAlias = Callable[..., Any]

# Whether groups made from now on reduce in the order of their ranks, on any layout of hosts.
reproducible: bool = False
# By name, until they are destroyed.
live: dict[str, "Communicator"] = {}
# What destroyed groups still had under way.
_abandoned: list[Work] = []


def name_for(group_id: str, description: str) -> str:
    """All members must arrive at the same, which a description of the program's own need not be."""
    if group_id == "0":
        return "default_pg"
    return f"{description} {group_id[:8]}" if description.startswith("mesh_") else group_id[:8]


def milliseconds(timeout: timedelta) -> int:
    return max(math.ceil(timeout / timedelta(milliseconds=1)), 1)


class Communicator:
    def __init__(self, name: str, ranks: Sequence[int], timeout: timedelta) -> None:
        """Returns once all of `ranks` have called it."""
        self.context = session.for_operation()
        self.name = name
        self.ranks = list(ranks)
        self.size = len(ranks)
        self.rank = self.ranks.index(self.context.rank())
        self.native = _native.Group(
            self.context, name.encode(), ranks, True, milliseconds(timeout), reproducible
        )
        self.sequence = 0
        self.gpu = -1
        # While PyTorch's coalescing manager is open.
        self.batch: list[Work] | None = None
        self._unfinished: collections.OrderedDict[int, Work] = collections.OrderedDict()
        # Whether any of those may have results to copy back.
        self._has_copies = False
        live[name] = self

    def run(self, submit: Submit, *arguments: Any) -> None:
        """On the caller's thread, to the end. On a GPU, to the launch."""
        views = Views()
        if self._unfinished:
            views.await_writers = self._await_writers
        self.sequence += 1
        for _ in submit(self, views, None, *arguments):
            pass
        if views.copies:
            views.copy_back()
        if views.gpu >= 0:
            self.gpu = views.gpu
        if self._unfinished:
            self._sweep()

    def start(self, outputs: list[Any], submit: Submit, *arguments: Any) -> Work:
        """An error goes into the work, since one that is raised here would leave DDP in no state to go on."""
        work = Work(outputs, self._unfinished)
        if self._unfinished:
            work.views.await_writers = self._await_writers
        else:
            self._has_copies = False
        self.sequence += 1
        try:
            for request in submit(self, work.views, work.views.kept, *arguments):
                work.requests.append(request)
        except Exception as error:
            work.error = error
        if work.views.copies:
            self._has_copies = True
        if work.views.gpu >= 0:
            self.gpu = work.views.gpu
        if self._unfinished:
            self._sweep()
        self._unfinished[id(work)] = work
        if self.batch is not None:
            self.batch.append(work)
        return work

    def _await_writers(self, tensor: Tensor, is_copied: bool) -> None:
        """The library keeps collectives in order, but knows nothing of the copies before and after them."""
        if not is_copied and not self._has_copies:
            return
        memory = tensor.untyped_storage().data_ptr()
        for work in list(self._unfinished.values()):
            if work.ranks or not (is_copied or work.views.copies):
                continue
            if any(
                not each.is_sparse and each.untyped_storage().data_ptr() == memory for each in work.outputs
            ):
                work.conclude()

    def _sweep(self) -> None:
        """Lets go of the oldest work that nobody has waited for, as far as it has finished."""
        try:
            while (work := self._unfinished.popitem(last=False)[1]).retire():
                pass
        except KeyError:
            return
        self._unfinished[id(work)] = work
        # A send or a receive may wait for long, so it goes last, and does not keep all that follows it.
        if not work.ranks:
            with contextlib.suppress(KeyError):
                self._unfinished.move_to_end(id(work), last=False)

    def destroy(self) -> None:
        if live.get(self.name) is not self:
            return
        del live[self.name]
        _abandoned[:] = [work for work in (*_abandoned, *self._unfinished.values()) if not work.retire()]
        self._unfinished.clear()
        self.native.destroy()
