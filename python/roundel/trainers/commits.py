"""Runs a trainer's own entry point as the elastic function, and keeps its checkpoints in the state.

After a change every rank sets its trainer up anew, as a newcomer must, so that their collectives match. The
state comes before that, when there may be no model or optimizer yet, and so it holds plain dictionaries.
"""

import io
import os
import sys
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.nn import Module

import roundel.distributed as rd
from roundel.common import basics, session, training
from roundel.distributed import generators
from roundel.trainers import early_group, modules

R = TypeVar("R")

_has_run = False


def checked_interval(commit_every: int) -> int:
    if not isinstance(commit_every, int) or commit_every < 1:
        raise ValueError(f"commit_every must be a number of optimizer steps from 1 up, not {commit_every!r}")
    return commit_every


def _job_id() -> str:
    """Without checkpoints every commit is this job's. Without a launcher no worker joins later."""
    unnamed = uuid.uuid4().hex if os.environ.get("ROUNDEL_CHECKPOINT_DIR") else ""
    return os.environ.get("ROUNDEL_JOB_ID", unnamed)


class _Replicated:
    """A survivor's tensors are still those of its model and optimizer, so a recovery makes no others."""

    def __init__(self) -> None:
        self.contents: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        return self.contents

    def load_state_dict(self, contents: dict[str, Any]) -> None:
        self.contents = contents


class Commits:
    """Of one fit() or train()."""

    first_size: int  # The job's size at the first commit, which has fixed the global batch.

    def __init__(self, every: int) -> None:
        self._every = every
        self._job = _job_id()
        self._first_modes: modules.Modes = {}
        self._replicated = _Replicated()
        self._state: Any = None
        self.own: dict[str, Any] = {}  # This rank's part of the commit that was loaded last.
        # From the recovery until resume(): the commit's random generators.
        self._generators: dict[str, bytes] | None = None
        self._first_generators: dict[str, bytes] = {}
        self._number = 0  # Of the newest commit that this worker has begun.
        self._steps = 0  # Since then.
        self._deferred: list[Callable[[], object]] = []
        self._awaiting_vote: list[Callable[[], object]] = []

    @property
    def is_resuming(self) -> bool:
        return self._generators is not None

    @property
    def is_first(self) -> bool:
        return self._number == 0

    @property
    def replicated(self) -> dict[str, Any]:
        return self._replicated.contents

    @property
    def is_from_this_job(self) -> bool:
        return bool(self.own["job"] == self._job)

    @property
    def stop_holds(self) -> bool:
        """Whether a stop in the loaded commit counts. One for a time limit, say, ends only its own job."""
        return self.is_from_this_job or self.own["has stopped early"]

    def run(
        self,
        model: Module,
        attempt: Callable[[], R],
        set_device: Callable[[], None] = lambda: None,
        **options: Any,
    ) -> R:
        global _has_run
        if _has_run:
            raise RuntimeError(
                "an elastic trainer can train only once in a program, since a worker that joins later would "
                "begin with the first training; run each as a job of its own"
            )
        _has_run = True
        early_group.close()
        self.note_first_modes(model)

        def train() -> R:
            set_device()  # The commit's tensors arrive on the current GPU.
            self._load()
            modules.set_modes(model, self._first_modes)
            return attempt()

        result: R = rd.elastic(**options)(train)()
        self._replicated.contents = {}
        return result

    def note_first_modes(self, model: Module) -> None:
        """Of the layers that are new. Each setup finds them so, whatever training has done to them."""
        self._first_modes = modules.modes(model) | self._first_modes

    def report_nothing_left(self, step: int) -> None:
        if self.is_from_this_job or basics.rank() != 0:
            return
        if self.own["has stopped early"]:
            cause, fix = "has stopped early", "use"
        else:
            cause, fix = "has reached its limit of epochs, steps or time", "raise that, or use"
        print(
            f"roundel: nothing is left to train: the resumed training {cause}, at step {step}; {fix} another "
            "--checkpoint-dir to train anew",
            file=sys.stderr,
        )

    def resume(self, model: Module) -> None:
        """Called last before training goes on."""
        assert self._generators is not None
        modules.set_modes(model, self.own["modes"])
        modules.set_buffers(model, self.own["buffers"])
        generators.restore(self._generators)
        self._generators = None

    def count_step(self) -> None:
        self._steps += 1

    def is_due(self) -> bool:
        return self.is_first or self._steps >= self._every

    def defer(self, effect: Callable[[], object]) -> None:
        """For what must not happen twice, such as a line of a log: it waits until its step is committed."""
        self._deferred.append(effect)

    def commit(self, model: Module, replicated: dict[str, Any], own: dict[str, Any]) -> None:
        self._number, self._steps = self._number + 1, 0
        self._replicated.contents = replicated
        training.watch_for_sigterm()  # A hook may have installed a handler by now.
        own = {
            **own,
            "job": self._job,
            "number": self._number,
            "first size": self.first_size,
            "first generators": self._first_generators,
            "modes": modules.modes(model),
            "buffers": modules.buffers(model),
        }
        torch.save(own, pickled := io.BytesIO())
        self._state.own = pickled.getvalue()
        self._awaiting_vote, self._deferred = self._deferred, []
        try:
            self._state.commit()
        except rd.Interrupt:
            # After a planned change this worker may be dismissed. After a loss, _load() learns the outcome.
            if not session.for_operation().is_aborted():
                self._release()
            raise
        self._release()

    def flush(self) -> None:
        """In place of a last commit."""
        self._awaiting_vote, self._deferred = self._deferred, []
        self._release()

    def _release(self) -> None:
        while self._awaiting_vote:
            self._awaiting_vote.pop(0)()

    def _load(self) -> None:
        self._state = rd.State(trainer=self._replicated, own=rd.PerRank(b""))
        pickled = self._state.own
        self.own = torch.load(io.BytesIO(pickled), map_location="cpu", weights_only=False) if pickled else {}
        number = self.own.get("number", 0)
        if number == self._number:  # The commit that was cut short here has succeeded.
            self._release()
        self._number, self._steps, self._deferred, self._awaiting_vote = number, 0, [], []
        self.first_size = self.own.get("first size", basics.size())
        self._first_generators = self.own.get("first generators", generators.save())
        self._generators = generators.save() if number else None
        # The setup draws what it drew at first, as for a random_split() of the data.
        generators.restore(self._first_generators)
