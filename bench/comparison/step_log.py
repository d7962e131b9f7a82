"""What the ranks of train_under_kills.py say of their steps, and the figures that follow from it."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Step:
    """One rank's report of a finished step."""

    rank: int
    pid: int
    number: int
    batches: int  # Of all ranks, in the model so far. It falls when a job goes back to a checkpoint.
    begun: float
    ended: float


class StepLog:
    def __init__(self, path: Path) -> None:
        self.steps: list[Step] = []
        self.newest: dict[int, Step] = {}  # By rank.
        self._path = path
        self._offset = 0
        path.touch()

    def read(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self._offset += len(line) + 1
            rank, pid, number, batches, begun, ended = line.split()
            self.steps.append(
                Step(int(rank), int(pid), int(number), int(batches), float(begun), float(ended))
            )
            self.newest[int(rank)] = self.steps[-1]


def seconds_to_next_step(steps: Sequence[Step], killed: float, until: float) -> float | None:
    """Until the last rank has finished the first step to which the victim contributed nothing.

    A rank began that step after the kill, or else it has fewer batches than the step before.
    """
    batches = {step.number: step.batches for step in steps if step.ended < until}

    def is_smaller(number: int) -> bool:
        sizes = [batches.get(each, 0) - batches.get(each - 1, 0) for each in (number, number - 1)]
        return sizes[0] < sizes[1]

    later = [step for step in steps if killed < step.ended < until]
    first = next((step for step in later if step.begun > killed or is_smaller(step.number)), None)
    if first is None:
        return None
    ends: dict[int, float] = {}
    for step in later:
        if step.number == first.number and step.ended >= first.ended:
            ends.setdefault(step.rank, step.ended)
    return max(ends.values()) - killed


def batches_at(steps: Sequence[Step], times: Sequence[float]) -> list[int]:
    """How many are in the model at each of these times, none of which is before the first step."""
    ordered = sorted(steps, key=lambda step: step.ended)
    return [ordered[bisect.bisect(ordered, time, key=lambda step: step.ended) - 1].batches for time in times]
