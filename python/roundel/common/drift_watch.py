"""The check for drift where no one object lives as long on every rank.

Tapes are made anew at each step, functions are traced again, and one rank may load another optimizer. What
all ranks share is the name of a reduction, so the counts go by that.
"""

import weakref
import zlib
from typing import Any

import numpy as np

from roundel import numpy as arrays
from roundel.common.basics import Max
from roundel.common.drift import DriftCheck, Fingerprints
from roundel.common.process_sets import ProcessSet

# The usual broadcast follows the first step.
_FIRST_STEPS = 2
_LIMIT = 1 << 32
# Callbacks that are yet to broadcast the weights.
coming_broadcasts: "weakref.WeakSet[Any]" = weakref.WeakSet()


class Watch(DriftCheck):
    """Over the reductions of one name, which may be those of several models."""

    def __init__(self, process_set: ProcessSet, name: str | None) -> None:
        super().__init__(process_set)
        self._name = name
        self._steps: dict[int, int] = {}

    def forget_generation(self) -> None:
        super().forget_generation()
        self._checks = 0

    def count_step(self, owner: object, fingerprints: Fingerprints) -> None:
        """After each reduction. `owner` stands for the model, and lives as long."""
        key = id(owner)
        if key not in self._steps:
            weakref.finalize(owner, self._steps.pop, key)
        self._steps[key] = steps = self._steps.get(key, 0) + 1
        was_due = self.is_due()
        self.count(lambda: self._unless_called_off(list(fingerprints()), steps), self._name)
        if was_due and self._count == 0:
            self._checks += 1
            # At a fixed interval, models that take turns could leave every check to one of them.
            self._interval += self._checks % 7

    def _unless_called_off(self, fingerprints: list[tuple[str, int]], steps: int) -> list[tuple[str, int]]:
        """Any rank can call a check off. One in join() adds zeros."""
        own = [
            steps <= _FIRST_STEPS or bool(coming_broadcasts),
            len(fingerprints),
            _LIMIT - len(fingerprints),
        ]
        name = f"readiness for a check of the weights {self._name or ''}".rstrip()
        is_early, *counts = arrays.allreduce(np.array(own, np.int64), name, Max, 1, 1, self._process_set)
        return [] if is_early or sum(counts) != _LIMIT else fingerprints


_watches: dict[tuple[ProcessSet, str | None], Watch] = {}


def watch_of(process_set: ProcessSet, name: str | None) -> Watch:
    key = (process_set, name)
    return _watches.get(key) or _watches.setdefault(key, Watch(process_set, name))


def fingerprint(array: Any) -> int:
    return zlib.crc32(np.ravel(array).view(np.uint8).data)
