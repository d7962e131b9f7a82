"""Ratios, and whether targets are met."""

from collections.abc import Sequence
from dataclasses import dataclass

from comparison.case import Best, Case, Gauge, Point, Series
from comparison.libraries import ROUNDEL, Library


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
    def best(self) -> Best:
        return {library: self.best_of(library) for library in self.case.libraries}

    @property
    def rival(self) -> Series:
        """This and the ratios are only for a case that has rivals."""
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
        return self.case.target(self.point) if self.case.rivals else None

    def gauges(self, first: "Row") -> list[Gauge]:
        return self.case.gauges(self.point, self.best, first.best)

    def met(self, first: "Row") -> bool | None:
        """Whether the ratio and the gauges all keep their bounds, if there are any."""
        verdicts = [gauge.met for gauge in self.gauges(first) if gauge.met is not None]
        if self.target is not None:
            verdicts.append(self.ratio >= self.target)
        return all(verdicts) if verdicts else None
