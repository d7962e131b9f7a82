"""Horovod's elastic state and its loop, over the library's commits."""

import contextlib
import enum
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from roundel.common import basics, process_sets, session, training
from roundel.common.exceptions import AbortedError, HorovodInternalError, HostsUpdatedInterrupt, UsageError
from roundel.common.objects import allgather_object, broadcast_object
from roundel.common.state_adapter import Contents, StateAdapter, TensorAccess

__all__ = ["ObjectState", "State", "run"]


class _Caller(enum.Enum):
    """Who calls save(), restore() or sync(), which a subclass may have extended."""

    PROGRAM = enum.auto()
    COMMIT = enum.auto()
    LIBRARY_IS_DONE = enum.auto()  # Only what a subclass adds is left to do.


class State:
    """A subclass keeps its data in save(), puts it back in restore(), and sends rank 0's to all in sync()."""

    def __init__(
        self, bcast_object: Callable[..., Any] = broadcast_object, get_rank: Callable[[], int] = basics.rank
    ) -> None:
        self._bcast_object = bcast_object
        self._rank = get_rank
        self._reset_callbacks: list[Callable[[], object]] = []
        self._state_adapter = StateAdapter(self._tensor_access())
        self._caller = _Caller.PROGRAM
        self._save_can_vote = False
        self._hosts_change = False
        self._has_been_synced = False

    def save(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define save()")

    def restore(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define restore()")

    def sync(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define sync()")

    def reset(self) -> None:
        """Called after each change of the workers."""

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def commit(self) -> None:
        """Agrees with all ranks that the step is done, and saves. Planned changes of size happen here."""
        if self._save_can_vote and not type(self).save.__module__.startswith("roundel."):
            # A subclass may copy something before its save() leads to the vote.
            session.for_operation().synchronize()
        if not self._save_can_vote:
            self._hosts_change = self._state_adapter.step(self._contents(), saves=True)
        with self._called_by(_Caller.COMMIT if self._save_can_vote else _Caller.LIBRARY_IS_DONE):
            self.save()
        self._has_been_synced = True
        if self._hosts_change:
            raise HostsUpdatedInterrupt

    def check_host_updates(self) -> None:
        """For steps between commits: lets a planned change happen, and saves only then."""
        if self._state_adapter.step(self._contents(), saves=False):
            with self._called_by(_Caller.LIBRARY_IS_DONE):
                self.save()
            raise HostsUpdatedInterrupt

    def _tensor_access(self) -> TensorAccess | None:
        return None

    def _contents(self) -> Contents:
        """What the library keeps."""
        return Contents()

    def _install(self, contents: Contents | None) -> None:
        """The reverse."""

    @contextlib.contextmanager
    def _called_by(self, caller: _Caller) -> Iterator[None]:
        self._caller = caller
        try:
            yield
        finally:
            self._caller = _Caller.PROGRAM

    def _enter_generation(self, function: str, rolls_back: bool) -> None:
        """Once the library has given every rank its part of the state."""
        basics.publish_ranks()
        own = (self._has_been_synced, process_sets.own_ids(), function, session.has_trained)
        synced, ids, functions, veterans = zip(*allgather_object(own, "roundel.ranks"), strict=True)
        process_sets.renumber(ids)
        running = set(itertools.compress(functions, veterans))
        if running and not session.has_trained and function not in running:
            raise RuntimeError(
                f"this worker has come to the elastic function {function}, but the job that it joins is in "
                f"{min(running)}; run all phases in one elastic function, and keep the phase in the state"
            )
        session.has_trained = True
        needs_reset = self._state_adapter.needs_reset()
        if not isinstance(self, ObjectState) and not synced[0] and self._state_adapter.sequence() > 0:
            raise RuntimeError(
                f"the job is at commit {self._state_adapter.sequence()}, but rank 0 lacks the data of "
                f"{type(self).__name__}, "
                "which no checkpoint can hold; derive it from ObjectState or TorchState, and keep the "
                "data in attributes"
            )
        with self._called_by(_Caller.LIBRARY_IS_DONE):
            if rolls_back and (self._has_been_synced or isinstance(self, ObjectState)):
                self.restore()
            self._before_reset()
            if needs_reset:
                self.on_reset()
            self.sync()
            self.save()
        self._has_been_synced = True

    def _before_reset(self) -> None:
        pass


class ObjectState(State):
    """Its keywords become attributes that are saved, rolled back, sent to newcomers and written to
    checkpoints.
    """

    def __init__(
        self,
        bcast_object: Callable[..., Any] = broadcast_object,
        get_rank: Callable[[], int] = basics.rank,
        **kwargs: Any,
    ) -> None:
        super().__init__(bcast_object, get_rank)
        self._names = list(kwargs)
        self._tensor_versions: object = None
        for name, value in kwargs.items():
            setattr(self, name, value)
        # Of a save that no vote has followed.
        self._own_copy: Contents | None = self._contents().copy()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{type(self).__name__} has no attribute {name!r}; give it as a keyword when making the state"
        )

    def save(self) -> None:
        """Outside commit(), it keeps a copy for restore() on this rank alone, which no recovery uses."""
        self._save_can_vote = True
        if self._caller is _Caller.COMMIT:
            self._caller = _Caller.LIBRARY_IS_DONE
            self._hosts_change = self._state_adapter.step(self._contents(), saves=True)
        self._own_copy = self._contents().copy() if self._caller is _Caller.PROGRAM else None

    def restore(self) -> None:
        if self._caller is _Caller.PROGRAM:
            self._install(self._state_adapter.restore() if self._own_copy is None else self._own_copy.copy())

    def sync(self) -> None:
        # Reset callbacks may have changed something since the library's transfer, most often a learning rate.
        if self._caller is _Caller.PROGRAM:
            adapter = self._state_adapter
            if (sent := adapter.sync(self._contents())) is None:
                # Rank 0 loads its own, as below.
                sent = replace(adapter.fill(adapter.describe(self._contents())) or Contents(), values={})
            self._install(sent)
            self._own_copy = None
            return
        own = self._state_adapter.describe(self._contents())
        roots = broadcast_object(
            own if self._state_adapter.versions() == self._tensor_versions else None, 0, "roundel.outline"
        )
        sent = (
            self._state_adapter.sync(self._contents()) if roots is None else self._state_adapter.fill(roots)
        )
        # Rank 0 loads its own, since that is what tells a sampler of the new size.
        self._install(sent or self._state_adapter.fill(own))

    def _before_reset(self) -> None:
        self._state_adapter.describe(self._contents())
        self._tensor_versions = self._state_adapter.versions()

    def _contents(self) -> Contents:
        return Contents({name: getattr(self, name) for name in self._names})

    def _install(self, contents: Contents | None) -> None:
        for name, value in contents.values.items() if contents else ():
            setattr(self, name, value)


S = TypeVar("S", bound=State)
P = ParamSpec("P")
R = TypeVar("R")

# In a row, with no new commit. In an elastic job it is the launcher that counts.
_MOST_RETRIES = 10


def run(
    func: Callable[Concatenate[S, P], R],
    translating: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
) -> Callable[Concatenate[S, P], R]:
    """Calls the function with a synced state, and again after each change of the workers.

    A worker that the job no longer needs gets SystemExit, with status 0.
    `translating` is for a framework that has exceptions of its own for a failed collective.
    """

    name = getattr(func, "__name__", type(func).__name__)

    @functools.wraps(func)
    def elastic(state: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        adapter, retries = state._state_adapter, _Retries()
        is_first, rolls_back = True, False
        with training.reported():
            while True:
                if not is_first:
                    # Whatever it raises is final.
                    contents = adapter.recover()
                    session.end_generation()
                    state._install(contents)
                try:
                    if is_first:
                        contents = adapter.sync(state._contents())
                        if adapter.needs_reset():
                            session.end_generation()
                        state._install(contents)
                    with translating():
                        state._enter_generation(name, rolls_back)
                        result = func(state, *args, **kwargs)
                        # What the GPU has done since the last commit may yet turn out to be garbage.
                        if session.context is not None:
                            session.context.synchronize()
                        return result
                except HostsUpdatedInterrupt:
                    rolls_back = False
                except HorovodInternalError as error:
                    if not retries.allow(error, adapter):
                        raise
                    rolls_back = True
                is_first = False

    return elastic


class _Retries:
    def __init__(self) -> None:
        self._sequence = 0
        self._count = 0

    def allow(self, error: HorovodInternalError, adapter: StateAdapter) -> bool:
        """Sees to it that a retry is logged."""
        if isinstance(error, UsageError):
            return False
        context = session.for_question()
        if context.is_elastic():
            if not isinstance(error, AbortedError):
                context.abort(f"{type(error).__name__}: {error}".encode(errors="replace"))
            return True
        self._count = self._count + 1 if adapter.sequence() == self._sequence else 1
        self._sequence = adapter.sequence()
        if isinstance(error, AbortedError) or self._count > _MOST_RETRIES:
            return False
        print(f"roundel: {error}; going back to commit {self._sequence}", file=sys.stderr)
        return True
