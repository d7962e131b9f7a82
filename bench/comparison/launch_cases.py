"""Cases that are timed from outside, from the launcher's start to its exit, with each launcher's defaults."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from comparison.build_folder import bench_program
from comparison.case import Best, Case, Gauge, Point, Sample, Series
from comparison.failure import Failure
from comparison.job import Job
from comparison.layout import Layout
from comparison.libraries import OPEN_MPI, ROUNDEL, Library, Variant
from comparison.processes import PeakMemory

_PEAK = "launcher_peak_bytes"


def _peak_megabytes(series: Series) -> float:
    return max(series.readings(_PEAK)) / 1e6


def _launch(job: Job, expected: str, times: int) -> Sample:
    # Once untimed, so that no launcher is read from disk or follows a job that emptied the caches. That run
    # is also the one to be watched, which takes time.
    peak = PeakMemory()
    job.run(watch=peak, watch_seconds=0.001)
    finished = job.run()
    if finished.output.count(expected) < times:
        raise Failure(f"a job did not print '{expected}' {times} time(s):\n  {job}\n{finished.output}")
    return Sample(finished.seconds, readings={_PEAK: peak.bytes})


@dataclass(frozen=True, kw_only=True)
class LaunchCase(Case):
    command: Callable[[Library], Sequence[str]]
    expected_output: str = ""

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        return [library.job(variant, self.layout, self.command(library))]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        return {Point(): _launch(jobs[0], self.expected_output, 1)}


@dataclass(frozen=True, kw_only=True)
class ScalingCase(Case):
    """Roundel starts an agent and a worker for each host. The peers start as many workers on one host."""

    host_counts: Sequence[int]

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        jobs = []
        for count in self.host_counts:
            hosts = ["-H", ",".join(f"127.0.0.{number}" for number in range(1, count + 1))]
            placed = Variant(variant.name, hosts) if library is ROUNDEL else variant
            jobs.append(library.job(placed, Layout(slots=count), ["echo", "started"]))
        return jobs

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        return {
            Point(f"{count} hosts"): _launch(job, "started", count)
            for count, job in zip(self.host_counts, jobs, strict=True)
        }

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        assert point.form is not None
        growth = int(point.form.split()[0]) / self.host_counts[0]
        ours, smallest = best[ROUNDEL], first[ROUNDEL]
        return [
            Gauge("launcher", _peak_megabytes(ours), " MB"),
            Gauge("mpirun", _peak_megabytes(best[OPEN_MPI]), " MB"),
            Gauge("time growth", ours.median / smallest.median, "x", at_most=growth),
            Gauge("memory growth", _peak_megabytes(ours) / _peak_megabytes(smallest), "x", at_most=growth),
        ]


@dataclass(frozen=True, kw_only=True)
class OutputCase(Case):
    """The workers print numbered lines. The launcher tags them and writes them to a file in memory."""

    sizes: Sequence[int]  # From all workers together.
    most_launcher_megabytes: float

    def with_sizes(self, sizes: Sequence[int]) -> Case:
        return dataclasses.replace(self, sizes=sizes)

    def variants(self, library: Library) -> Sequence[Variant]:
        return [library.tagging]

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        return [library.job(variant, self.layout, self._lines("write", size)) for size in self.sizes]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        samples = {}
        for size, job in zip(self.sizes, jobs, strict=True):
            peak = PeakMemory()
            with open(os.memfd_create("output"), "rb") as output:
                seconds = job.run(stdout=output.fileno(), watch=peak, watch_seconds=0.01).seconds
                path = f"/proc/{os.getpid()}/fd/{output.fileno()}"
                try:
                    Job([*self._lines("check", size), path], {}).run()
                except Failure as failure:
                    raise Failure(f"a launcher spoilt its workers' output:\n  {job}\n{failure}") from None
            samples[Point(size=size)] = Sample(seconds, readings={_PEAK: peak.bytes})
        return samples

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        return [
            Gauge("launcher", _peak_megabytes(best[ROUNDEL]), " MB", at_most=self.most_launcher_megabytes),
            Gauge("mpirun", _peak_megabytes(best[OPEN_MPI]), " MB"),
        ]

    def _lines(self, action: str, size: int) -> list[str]:
        return [bench_program("numbered_lines"), action, str(self.layout.ranks), str(size)]
