"""The timing of a training step, on any framework."""

from __future__ import annotations  # Horovod's environment has Python 3.9.

import statistics
import time
from collections.abc import Callable

LAYERS, WIDTH, BATCH = 6, 2048, 32  # 25 M parameters.


def seconds_of(call: Callable[[], object], times: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(times):
        call()
    return (time.perf_counter() - start) / times


def time_added(
    alone: Callable[[], object] | None, together: Callable[[], object], meet: Callable[[], object]
) -> float:
    """The two kinds of step take turns. Only rank 0 has `alone`, and the others rest meanwhile."""
    added = []
    for _ in range(8):
        own = statistics.median(seconds_of(alone) for _ in range(3)) if alone else 0
        meet()
        added.append(statistics.median(seconds_of(together) for _ in range(3)) - own)
    return statistics.median(added[1:])
