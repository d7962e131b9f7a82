"""What a benchmark case is, and the two ways in which one is timed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from comparison.failure import Failure
from comparison.job import Job
from comparison.libraries import DEFAULTS, MPICH, OPEN_MPI, Library, Variant


@dataclass(frozen=True)
class Point:
    """One of the things that a case times."""

    form: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class Sample:
    """One round's figure at one point."""

    seconds: float
    # The seconds that a cache line took between the first two ranks' cores and back, if that was probed.
    core_round_trip: float | None = None


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    name: str
    title: str
    ranks: int
    # The least ratio of the best rival's time to Roundel's, if the point has a target.
    target: Callable[[Point], float | None]
    # Other libraries are measured and shown, but do not count towards the ratio.
    rivals: Sequence[Library] = (OPEN_MPI, MPICH)

    @abstractmethod
    def variants(self, library: Library) -> list[Variant]: ...

    @abstractmethod
    def job(self, library: Library, variant: Variant) -> Job: ...

    @abstractmethod
    def measure(self, job: Job) -> dict[Point, Sample]:
        """One round. Raises Failure if a result is wrong or missing."""


@dataclass(frozen=True, kw_only=True)
class CollectiveCase(Case):
    """Timed inside the job, by the workloads OPERATION/FORM of bench/timing."""

    operation: str
    forms: Sequence[str]
    sizes: Sequence[int]

    def variants(self, library: Library) -> list[Variant]:
        return library.tuned_variants(self.ranks)

    def job(self, library: Library, variant: Variant) -> Job:
        workloads = [f"{self.operation}/{point.form}:{point.size}" for point in self._points()]
        return library.job(variant, self.ranks, [library.timing_program(), *workloads])

    def measure(self, job: Job) -> dict[Point, Sample]:
        output = job.run().output
        # Ranks are matched too: under the wrong launcher, each process would be a fast job of one.
        lines = re.findall(rf"result {self.ranks} {self.operation}/(\S+) (\d+) (\S+) (\S+)", output)
        samples = {Point(form, int(size)): Sample(float(run), float(trip)) for form, size, run, trip in lines}
        if list(samples) != self._points():
            raise Failure(f"a job did not report every size for {self.ranks} ranks:\n  {job}\n{output}")
        return samples

    def _points(self) -> list[Point]:
        return [Point(form, size) for form in self.forms for size in self.sizes]


@dataclass(frozen=True, kw_only=True)
class LaunchCase(Case):
    """Timed from outside, from the launcher's start to its exit, with every launcher's defaults."""

    command: Callable[[Library], Sequence[str]]
    expected_output: str = ""

    def variants(self, library: Library) -> list[Variant]:
        return [DEFAULTS]

    def job(self, library: Library, variant: Variant) -> Job:
        return library.job(variant, self.ranks, self.command(library))

    def measure(self, job: Job) -> dict[Point, Sample]:
        # Once untimed, so that no launcher is read from disk or follows a job that emptied the caches.
        job.run()
        finished = job.run()
        if self.expected_output not in finished.output:
            raise Failure(f"a job did not print '{self.expected_output}':\n  {job}\n{finished.output}")
        return {Point(): Sample(finished.seconds)}
