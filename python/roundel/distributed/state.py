"""The state of a torch.distributed program."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
import torch.distributed as dist
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from roundel.common import basics, session
from roundel.common.exceptions import AbortedError, HorovodInternalError
from roundel.common.objects import allgather_object, broadcast_object
from roundel.distributed import dtensors, generators, replicas
from roundel.distributed.attributes import Attribute
from roundel.distributed.leftovers import Leftovers
from roundel.distributed.partitioned_adapter import Commit, PartitionedAdapter
from roundel.torch.optimizer import parameters_of
from roundel.torch.tensors import TENSORS

T = TypeVar("T")
# For which a program may still read its state after a loss.
_CLEAN_UP_SECONDS = 1
_STEPS_BEFORE_WARNING = 3


class Interrupt(BaseException):
    """Leaves an elastic function, which is then called again. `except Exception` lets it pass."""


@dataclass(frozen=True)
class PerRank(Generic[T]):
    """Marks an attribute of a State that differs between ranks. It goes to whoever takes the rank."""

    value: T


class Run:
    """What lasts through all calls of one elastic function."""

    def __init__(self, phase: int, leftovers: Leftovers) -> None:
        self.phase = phase  # How many elastic functions this process has finished.
        self.leftovers = leftovers
        self.adapter = PartitionedAdapter()
        self.state: State | None = None  # Of this call.
        self.must_leave = False
        # What has cut an update short. This worker's state is then no commit's.
        self.failure: BaseException | None = None
        self.has_trained = False  # Then a model that outlives a call is no longer fit for a fresh start.
        self._detector: replicas.WriteDetector | None = None
        self._edition = self._wrappers = -1
        self.is_updating = False
        self.thread = threading.get_ident()
        self._stranded_since: float | None = None

    def watch_commit(self) -> None:
        self._stranded_since = None
        if not self.adapter.native.is_in_place():
            self._detector = None
            return
        if self._detector is None or self._edition != self.adapter.edition:
            self._detector = replicas.WriteDetector(self.adapter.entries())
            self._edition = self.adapter.edition
        self._detector.reset()
        self._wrappers = self.leftovers.wrappers_made

    def _detach(self, is_about_to_change: bool) -> bool:
        """Tells the library of writes outside an update, while the live tensors are the commit."""
        if self._detector is None or self.failure or not self.adapter.native.is_in_place():
            return False
        # DDP's constructor writes to each parameter the value that it has.
        is_intact = not self._detector.has_seen_write(self._wrappers == self.leftovers.wrappers_made)
        if is_intact and not is_about_to_change:
            return False
        self.adapter.native.detach(is_intact)
        self._detector = None
        return True

    def check_commit(self, is_about_to_change: bool = False) -> None:
        if self._detach(is_about_to_change):
            _warn(
                "the state's tensors are changed outside `with state.update():`, so each commit must copy "
                "them; move that change into the block, or call state.commit() before it"
            )

    def close(self) -> None:
        """It writes the last checkpoint, so it must come before the program changes the tensors."""
        self.state = None
        if session.state is not self.adapter.native:
            return
        if self._detach(False) and os.environ.get("ROUNDEL_CHECKPOINT_DIR"):
            _warn(
                "the last commit cannot be written as a checkpoint, since its tensors have been changed "
                "since; call state.commit() after the training loop"
            )
        session.close_state()
        self.adapter.release()
        self._detector = None

    def stop_if_stranded(self) -> None:
        """A loop that swallows each step's error never comes to a vote, but it does read the state."""
        context = session.context
        if self is not current or self.is_updating or context is None or not context.is_aborted():
            self._stranded_since = None
        elif self._stranded_since is None:
            self._stranded_since = time.monotonic()
        elif time.monotonic() - self._stranded_since > _CLEAN_UP_SECONDS:
            raise Interrupt

    def before_optimizer_step(self, optimizer: Optimizer, *_: object) -> None:
        """PyTorch's fused optimizers change no tensor's version."""
        if not self.is_updating and self._detector is not None:
            addresses = (dtensors.local_of(each).data_ptr() for each in parameters_of(optimizer))
            if not self._detector.addresses.isdisjoint(addresses):
                self.check_commit(is_about_to_change=True)


current: Run | None = None


def _warn(text: str) -> None:
    if basics.rank() == 0:
        print(f"roundel: {text}", file=sys.stderr)


def _count_collectives() -> int:
    """On any back end."""
    groups: Any = dist.distributed_c10d._world.pg_names
    return sum(group._get_sequence_number_for_group() for group in groups)


class State:
    """All that must survive a loss. Making it is collective, and puts the newest commit back.

    Whatever has state_dict() and load_state_dict() is loaded in place. Other attributes are replaced.
    """

    is_resumed: bool
    _attributes: dict[str, Attribute]

    def __init__(self, /, **attributes: Any) -> None:
        if current is None:
            raise RuntimeError("make rd.State() inside a function that has the decorator @rd.elastic")
        if current.state is not None:
            raise RuntimeError("an elastic function has one rd.State(); give everything to the first")
        self._run = current
        self._attributes = {}
        self._committed_scheduler_steps: list[int] = []
        self._steps_outside = 0
        for name, value in attributes.items():
            if name.startswith("_") or name == "is_resumed" or hasattr(type(self), name):
                raise ValueError(f"rd.State() has its own use for the name {name!r}; choose another")
            is_per_rank = isinstance(value, PerRank)
            self._attributes[name] = Attribute(name, value.value if is_per_rank else value, is_per_rank)
            self._attributes[name].check()
        current.leftovers.adopt(self._attributes.values())
        current.state = self
        with self._voting():
            self._sync()

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_attributes", ()):
            raise AttributeError(f"the state has no attribute {name!r}; give it to rd.State() as a keyword")
        if threading.get_ident() == self._run.thread:
            self._run.stop_if_stranded()
        return self._attributes[name].value

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
            return
        if name not in self._attributes:
            raise AttributeError(f"no commit would hold {name!r}; give it to rd.State() as a keyword")
        attribute = self._attributes[name]
        if isinstance(value, PerRank) and not attribute.is_per_rank:
            raise ValueError(f"the attribute {name!r} is replicated; give it to rd.State() in rd.PerRank")
        attribute.assign(value.value if isinstance(value, PerRank) else value)
        attribute.check()

    def commit(self) -> None:
        """Agrees with all ranks that the step is done, and saves. A planned change happens here."""
        run = self._require_turn()
        with self._voting():
            run.check_commit()
            self._describe(is_commit=True)
            self._conclude(run.adapter.native.step(True))

    @contextlib.contextmanager
    def update(self) -> Iterator[None]:
        """Commits the changes in the block, with no copy of what all ranks share.

        Unless the state has shards, the block must run no collective, and an error in it fails the worker.
        """
        run = self._require_turn()
        adapter, attributes = run.adapter, self._attributes.values()
        self._check_schedulers()
        if adapter.has_shards():
            with self._updating():
                yield
            self.commit()
            return
        with self._voting():
            run.check_commit()
            adapter.track_buffers(attributes)
            self._notify(each for each in attributes if each.is_per_rank)
            adapter.describe_own(attributes, {"generators": generators.save()})
            collectives = _count_collectives()
            adapter.native.begin_update()
        try:
            with self._updating():
                yield
            if _count_collectives() != collectives:
                raise RuntimeError(
                    "a collective has run inside `with state.update():`, where the loss of a peer would "
                    "leave the state half changed; move it before the block, or use state.commit()"
                )
            self._describe(is_commit=True)
        except BaseException as error:
            run.failure = error
            with contextlib.suppress(HorovodInternalError, ValueError):
                adapter.native.end_update(False)
            raise
        with self._voting():
            self._conclude(adapter.native.end_update(True))

    def _scheduler_steps(self) -> list[int]:
        values = (attribute.value for attribute in self._attributes.values())
        return [
            each.last_epoch
            for each in values
            if isinstance(each, LRScheduler) and hasattr(each, "last_epoch")
        ]

    def _check_schedulers(self) -> None:
        """One that steps at the end of an epoch does no harm, since a recovery repeats that."""
        is_outside = self._scheduler_steps() != self._committed_scheduler_steps
        self._steps_outside = self._steps_outside + 1 if is_outside else 0
        if self._steps_outside == _STEPS_BEFORE_WARNING:
            _warn(
                "a scheduler steps after `with state.update():`, so each recovery would skip one of its "
                "steps; move that into the block"
            )

    def _require_turn(self) -> Run:
        run = self._run
        if run is not current or run.state is not self:
            raise RuntimeError(
                "this state belongs to an earlier call of the elastic function; make rd.State() in each call"
            )
        if run.is_updating:
            raise RuntimeError("`with state.update():` commits at its end; leave out the commit inside it")
        if run.must_leave or run.failure or session.for_operation().is_aborted():
            run.must_leave = True
            raise Interrupt
        return run

    @contextlib.contextmanager
    def _updating(self) -> Iterator[None]:
        self._run.is_updating = True
        try:
            yield
        finally:
            self._run.is_updating = False

    @contextlib.contextmanager
    def _voting(self) -> Iterator[None]:
        try:
            yield
        except AbortedError as error:
            raise Interrupt from error

    def _conclude(self, is_change_due: bool) -> None:
        run = self._run
        TENSORS.guard_copies()
        run.watch_commit()
        # With equal seeds, a model that nothing keeps in step shows only now.
        if run.adapter.native.sequence() == 1 and self._checks_first_commit and basics.size() > 1:
            replicas.require_equal(run.adapter.entries(), "after the first commit")
        if is_change_due:
            run.must_leave = True
            raise Interrupt

    @staticmethod
    def _notify(attributes: Iterable[Attribute]) -> None:
        for attribute in attributes:
            if callable(on_commit := getattr(attribute.value, "on_commit", None)):
                on_commit()

    def _describe(self, is_commit: bool = False) -> bytes:
        adapter, attributes = self._run.adapter, self._attributes.values()
        self._notify(attributes if is_commit else ())
        self._run.has_trained |= is_commit
        self._committed_scheduler_steps = self._scheduler_steps()
        extras = {"size": basics.size(), "phase": self._run.phase, "has_trained": self._run.has_trained}
        shared = adapter.describe(attributes, extras)
        adapter.describe_own(attributes, {"generators": generators.save()})
        return shared

    def _sync(self) -> None:
        run = self._run
        if torch.cuda.is_initialized():
            self._describe()  # The library sends over NCCL only if it knows each rank's GPU.
        shared, own = run.adapter.native.load_objects()
        vars(self)["is_resumed"] = shared is not None
        self._checks_first_commit = shared is None
        if shared is None:
            self._start()
        else:
            self._resume(Commit(shared, own or b""))
        self._describe()
        run.adapter.native.sync()
        TENSORS.guard_copies()
        run.watch_commit()

    def _start(self) -> None:
        adapter = self._run.adapter
        if self._run.has_trained:
            raise RuntimeError(
                "the job has lost its newest commit, and has no checkpoint; give it --checkpoint-dir, and "
                "change the state's tensors only inside `with state.update():`"
            )
        own = self._describe()
        if basics.size() > 1:
            replicas.require_equal(adapter.entries(), "at the start")
            adapter.take_over(broadcast_object(own, 0, "roundel.values"), own, self._attributes)

    def _resume(self, commit: Commit) -> None:
        extras = commit.extras()
        if "generators" not in extras:
            raise ValueError("the saved state is not that of an rd.State; use another --checkpoint-dir")
        if extras["phase"] != self._run.phase:
            raise RuntimeError(
                f"this is the program's elastic function number {self._run.phase + 1}, but the saved state "
                f"is that of number {extras['phase'] + 1}; run all phases in one, and keep the phase in the "
                "state"
            )
        self._run.has_trained |= extras.get("has_trained", True)
        self._run.adapter.load(commit, self._attributes)
        inherited = extras["generators"]
        generators.restore(inherited)
        if basics.size() <= extras["size"]:
            return
        is_new = self._run.adapter.native.is_new_rank()
        digests = allgather_object(None if is_new else generators.digests(inherited), "roundel.generators")
        if is_new:
            old = [each for each in digests if each]
            # A program may rely on a generator that all ranks have in step, as for a common shuffle.
            differing = [
                name for name in inherited if len(old) == 1 or len({each.get(name) for each in old}) > 1
            ]
            generators.seed_anew(inherited, basics.rank(), differing)
