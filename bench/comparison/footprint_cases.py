"""Cases that hold Roundel to a limit on memory or CPU time, and have no rival."""

import dataclasses
import fcntl
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass

from comparison.case import Best, Case, Gauge, Point, Sample
from comparison.collective_cases import WorkloadCase
from comparison.failure import Failure
from comparison.job import Job
from comparison.libraries import ROUNDEL, Library, Variant
from comparison.processes import cpu_seconds, descendants
from comparison.sizes import MIB

_STATES = ("idle", "waiting")
_SETTLING_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class MemoryCase(WorkloadCase):
    most_mebibytes: float
    libraries: Sequence[Library] = (ROUNDEL,)
    rivals: Sequence[Library] = ()

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        command = [library.timing_program(), "memory", *self.workloads().values()]
        return [library.job(variant, self.layout, command)]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        report = self.report(jobs[0])
        return {
            point: Sample(report[workload][0], readings={"extra_bytes": report[workload][1]})
            for point, workload in self.workloads().items()
        }

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        extra = max(best[ROUNDEL].readings("extra_bytes")) / MIB
        return [Gauge("extra memory", extra, " MiB", at_most=self.most_mebibytes)]


@dataclass(frozen=True, kw_only=True)
class RestCase(Case):
    """Counts the CPU time of launcher, agents and workers together, while a lock keeps the job at rest."""

    seconds: float
    most_percent_of_core: float
    libraries: Sequence[Library] = (ROUNDEL,)
    rivals: Sequence[Library] = ()

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        return [library.job(variant, self.layout, [library.timing_program(), state]) for state in _STATES]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        return {Point(state): self._rest(job) for state, job in zip(_STATES, jobs, strict=True)}

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        percent = 100 * sum(best[ROUNDEL].readings("cpu_seconds")) / sum(best[ROUNDEL].seconds)
        return [Gauge("of a core", percent, "%", at_most=self.most_percent_of_core)]

    def _rest(self, job: Job) -> Sample:
        samples: list[Sample] = []
        with tempfile.NamedTemporaryFile(prefix="roundel-rest-") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)

            def watch(_launcher: int, output: bytes) -> None:
                if not samples and f"{self.layout.ranks} ranks rest".encode() in output:
                    samples.append(self._count_cpu_time())
                    fcntl.flock(lock, fcntl.LOCK_UN)

            dataclasses.replace(job, arguments=[*job.arguments, lock.name]).run(watch=watch)
        if not samples:
            raise Failure(f"a job ended without coming to rest:\n  {job}")
        return samples[0]

    def _count_cpu_time(self) -> Sample:
        time.sleep(_SETTLING_SECONDS)
        processes = descendants()
        start, before = time.perf_counter(), sum(map(cpu_seconds, processes))
        time.sleep(self.seconds)
        used = sum(map(cpu_seconds, processes)) - before
        return Sample(time.perf_counter() - start, readings={"cpu_seconds": used})
