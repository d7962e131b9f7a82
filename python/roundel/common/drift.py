"""Notices when the ranks' weights have drifted apart, whatever the cause."""

import array
import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from roundel.common import session
from roundel.common.basics import Max
from roundel.common.collectives import DTYPES, Completion
from roundel.common.process_sets import ProcessSet, has_peers, id_of

_SWITCH = "ROUNDEL_DRIFT_CHECK"
# Programs may broadcast their weights as late as after their first step.
_FIRST_CHECK = 8
# Well below what is promised, since counting takes time too, and a check may take longer than the last.
_SHARE_OF_TIME = 0.001
_LIMIT = 1 << 62

# Names the weights that should be equal, in the same order on every rank, each with a number that depends on
# all of its bits.
Fingerprints: TypeAlias = Callable[[], Iterable[tuple[str, int]]]


class DriftWarning(UserWarning):
    """Ranks that average their gradients hold different weights."""


class DriftCheck:
    """The members of the set count the same reductions, and at each check agree on the count of the next."""

    def __init__(self, process_set: ProcessSet) -> None:
        switch = os.environ.get(_SWITCH) or "1"
        if switch not in ("0", "1"):
            raise ValueError(f"{_SWITCH} is {switch!r}; set it to 0 or 1")
        self._is_on = switch == "1"
        self._process_set = process_set
        self._has_warned = False
        self.forget_generation()
        session.dependants.add(self)

    def forget_generation(self) -> None:
        self._joins = session.joins
        self._count, self._interval = 0, _FIRST_CHECK
        self._counting_since = time.perf_counter()
        self._exchange_seconds = 0.001  # A guess, until there has been one.
        self._early_seconds = 0.0  # What fingerprints took that were made ahead of the check.

    def is_on(self) -> bool:
        return self._is_on

    def is_due(self) -> bool:
        """If not, the next count() takes no fingerprints."""
        return self._is_on and self._count + 1 == self._interval

    def count(self, fingerprints: Fingerprints, name: str | None = None) -> None:
        """Every member calls this right after each reduction. `name` is for checks that may overlap."""
        if not self._is_on or not has_peers(self._process_set):
            return
        if self._joins != session.joins:  # A rank has not counted while it was in join().
            self.forget_generation()
        self._advance(self.is_due(), fingerprints, name)

    def _advance(self, checks: bool, fingerprints: Fingerprints, name: str | None) -> None:
        if self._count == 0:
            self._counting_since = time.perf_counter()
        self._count += 1
        if checks:
            self._check(fingerprints, name)

    def _check(self, fingerprints: Fingerprints, name: str | None) -> None:
        began = time.perf_counter() - self._early_seconds
        step_seconds = (began - self._counting_since) / (self._count - 1) if self._count > 1 else math.inf
        own = [(weight, number % _LIMIT) for weight, number in fingerprints()]
        ready = time.perf_counter()
        interval = math.ceil(
            (ready - began + self._exchange_seconds) / _SHARE_OF_TIME / max(step_seconds, 1e-9)
        )
        # The largest of x and of _LIMIT - x give the range of x. A rank in join() adds zeros.
        rank = session.for_operation().rank()
        pairs = (each for _, number in own for each in (number, _LIMIT - number))
        self._interval, lowest_rank, *ranges = self._largest(
            [max(interval, _FIRST_CHECK), _LIMIT - rank, *pairs], name
        )
        self._count, self._exchange_seconds = 0, time.perf_counter() - ready
        differing = [weight for i, (weight, _) in enumerate(own) if sum(ranges[2 * i : 2 * i + 2]) != _LIMIT]
        if differing and not self._has_warned:
            self._has_warned = True
            if rank == _LIMIT - lowest_rank:
                warnings.warn(_describe(differing, len(own)), DriftWarning, stacklevel=1)

    def _largest(self, numbers: list[int], name: str | None) -> list[int]:
        memory = array.array("q", numbers)
        views = [(memory.buffer_info()[0], (len(memory),), DTYPES.index("int64"), -1, 0)]
        title = f"fingerprints of the weights ({_SWITCH}) {name or ''}".rstrip()
        terms = (title, id_of(self._process_set), Max, 1.0, 1.0, True, int(Completion.WHEN_DONE), True)
        session.for_operation().reduce(False, views, views, memory, *terms)
        return memory.tolist()


class VotedCheck(DriftCheck):
    """For ranks that vote at each reduction anyway. They need not count alike."""

    def forget_generation(self) -> None:
        super().forget_generation()
        self._early: list[tuple[str, int]] | None = None

    def after_update(self, fingerprints: Fingerprints) -> None:
        """By the next reduction, each rank may have perturbed its weights, as SAM does."""
        if self.is_due():
            began = time.perf_counter()
            self._early, self._joins = list(fingerprints()), session.joins
            self._early_seconds = time.perf_counter() - began

    def votes(self) -> list[int]:
        return [not self._is_on, self.is_due(), self._early is None or self._joins != session.joins]

    def count_votes(self, largest: Sequence[int], fingerprints: Fingerprints) -> None:
        """In place of count(), with the largest of each of the members' votes."""
        is_off, is_due, lacks_early = largest
        early, self._early = self._early or [], None
        if not is_off:
            self._advance(bool(is_due), fingerprints if lacks_early else lambda: early, None)
        self._early_seconds = 0.0


def _describe(differing: list[str], total: int) -> str:
    return (
        f"the ranks are training different models: {differing[0]} is not the same on all of them "
        f"({len(differing)} of {total} parameters differ). Broadcast the weights and the optimizer's state "
        "at the start and after join(), and give every rank the same learning rate, masks and skipped steps. "
        f"If the weights are meant to differ, set {_SWITCH}=0"
    )
