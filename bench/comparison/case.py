"""What a benchmark case is."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from comparison.job import Job
from comparison.layout import Layout
from comparison.libraries import DEFAULTS, LIBRARIES, MPICH, OPEN_MPI, Library, Variant


@dataclass(frozen=True)
class Point:
    """One of the things that a case measures."""

    form: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class Sample:
    """One round's figures at one point."""

    seconds: float
    # The seconds that a cache line took between the first two ranks' cores and back, if that was probed.
    core_round_trip: float | None = None
    readings: Mapping[str, float] = field(default_factory=dict)
    # For a plot: pairs of a time and the steps that were done by then.
    progress: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class Series:
    """One variant's figures at one point, in each round."""

    library: Library
    variant: str
    samples: Sequence[Sample]

    @property
    def seconds(self) -> list[float]:
        return [sample.seconds for sample in self.samples]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def readings(self, name: str) -> list[float]:
        return [sample.readings[name] for sample in self.samples]


@dataclass(frozen=True)
class Gauge:
    """A figure that a row shows besides times, and the bound that it is to keep, if any."""

    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least


# Each library's fastest series at one point.
Best = Mapping[Library, Series]


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    name: str
    title: str
    layout: Layout
    rounds: int
    libraries: Sequence[Library] = LIBRARIES
    # Other libraries are measured and shown, but do not count towards the ratio.
    rivals: Sequence[Library] = (OPEN_MPI, MPICH)
    # The least ratio of the best rival's time to Roundel's, if the point has a target.
    target: Callable[[Point], float | None] = lambda _: None
    # The argument of scripts/setup that installs what the case needs.
    setup: str = "bench"

    @property
    def shows_times(self) -> bool:
        return bool(self.rivals)

    def variants(self, library: Library) -> Sequence[Variant]:
        return [DEFAULTS]

    def part_for(self, variant: Variant) -> "Case":
        """What the variant runs of this case."""
        return self

    @abstractmethod
    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        """What one round runs."""

    @abstractmethod
    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        """One round. Raises Failure if a result is wrong or missing."""

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        """`first` is of the case's first point."""
        return []

    def conditions(self, best: Best) -> list[Gauge]:
        """What was measured of the setting itself, with no library. `best` is of the first point."""
        return []

    def with_sizes(self, sizes: Sequence[int]) -> "Case":
        """For --sizes."""
        return self

    def with_libraries(self, names: Sequence[str]) -> "Case":
        """For --libraries. Raises ValueError unless the case can do with those."""
        raise ValueError(f"{self.name} needs all its libraries")

    def with_seconds(self, seconds: float) -> "Case":
        """For --seconds. Raises ValueError if that is too short."""
        return self

    def with_forms(self, names: Sequence[str]) -> "Case":
        """For --forms. Raises ValueError for a name that is not among the case's choices, if it has any."""
        return self
