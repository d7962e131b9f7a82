"""Medians and ratios."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from comparison.case import Case, Point, Sample
from comparison.libraries import ROUNDEL, Library


@dataclass(frozen=True)
class Series:
    """One variant's time at one point, in each round."""

    library: Library
    variant: str
    samples: Sequence[Sample]

    @property
    def seconds(self) -> list[float]:
        return [sample.seconds for sample in self.samples]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass(frozen=True)
class Row:
    """Series of one point that can be compared with each other."""

    case: Case
    point: Point
    series: Sequence[Series]
    cores: str | None = None  # See core_distance.py.

    def best_of(self, *libraries: Library) -> Series:
        return min((one for one in self.series if one.library in libraries), key=lambda one: one.median)

    @property
    def rival(self) -> Series:
        return self.best_of(*self.case.rivals)

    @property
    def ratio(self) -> float:
        """Above 1 where Roundel is faster."""
        return self.rival.median / self.best_of(ROUNDEL).median

    @property
    def ratio_range(self) -> tuple[float, float]:
        """From Roundel's worst round against the rival's best, to the reverse."""
        theirs, ours = self.rival.seconds, self.best_of(ROUNDEL).seconds
        return min(theirs) / max(ours), max(theirs) / min(ours)

    @property
    def target(self) -> float | None:
        return self.case.target(self.point)

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target
