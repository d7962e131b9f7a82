"""Cases that are timed inside the job, by the workloads of bench/timing."""

import contextlib
import dataclasses
import os
import re
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from comparison.build_folder import bench_program
from comparison.case import Best, Case, Gauge, Point, Sample
from comparison.failure import Failure
from comparison.hosts import TCP_PAYLOAD_SHARE, Traffic, traffic
from comparison.job import Job
from comparison.layout import Layout
from comparison.libraries import DEFAULTS, LIBRARIES, PASSIVE, ROUNDEL, Library, Roundel, Variant
from comparison.sizes import MIB

REWRITTEN = "/rewritten"  # Ends the name of a form whose input is written anew before each call.
_COPY = "copy"


@dataclass(frozen=True, kw_only=True)
class WorkloadCase(Case):
    """Runs each form at each size, in one job."""

    # The workload behind each form's name.
    forms: Mapping[str, str]
    sizes: Sequence[int]
    resizable: bool = True

    def with_sizes(self, sizes: Sequence[int]) -> Case:
        return dataclasses.replace(self, sizes=sizes) if self.resizable else self

    def with_forms(self, names: Sequence[str]) -> Case:
        for name in names:
            if name not in self.forms:
                raise ValueError(f"{self.name} has no form '{name}'; choose from {', '.join(self.forms)}")
        return dataclasses.replace(self, forms={name: self.forms[name] for name in names})

    def workloads(self) -> dict[Point, str]:
        return {
            Point(form, size): f"{workload}:{size}"
            for form, workload in self.forms.items()
            for size in self.sizes
        }

    def report(self, job: Job) -> dict[str, list[float]]:
        """Runs the job, and gives the figures that it printed for each workload."""
        output = job.run().output
        # Ranks are matched too: under the wrong launcher, each process would be a fast job of one.
        lines = re.findall(rf"result {self.layout.ranks} (\S+) (\d+) (.*)", output)
        report = {f"{name}:{size}": list(map(float, figures.split())) for name, size, figures in lines}
        if not set(self.workloads().values()) <= set(report):
            raise Failure(
                f"a job did not report every size for {self.layout.ranks} ranks:\n  {job}\n{output}"
            )
        return report


def check_routes(job: Job, payload: float, before: Sequence[Traffic], after: Sequence[Traffic]) -> None:
    """Whatever the operation, half of a tensor must cross each host's link, and none of it its loopback."""
    for old, new in zip(before, after, strict=True):
        if (carried := new.link - old.link) < payload / 2:
            raise Failure(f"a host's link carried only {carried} B for {payload:.0f} B of tensors:\n  {job}")
        if (looped := new.loopback - old.loopback) > MIB + payload / 100:
            raise Failure(f"the ranks of one host sent {looped} B by TCP, not by shared memory:\n  {job}")


@dataclass(frozen=True, kw_only=True)
class CollectiveCase(WorkloadCase):
    # A peer's configurations. At each point, the fastest stands for it.
    tuning: Callable[[Library, Layout], Sequence[Variant]]
    # Whether Roundel's job also times a plain copy of each size, on all ranks at once.
    beside_copy: bool = False

    @property
    def shows_times(self) -> bool:
        return True

    def with_libraries(self, names: Sequence[str]) -> Case:
        known = [library.name for library in LIBRARIES]
        for name in names:
            if name not in known:
                raise ValueError(f"no library is called '{name}'; choose from {', '.join(known)}")
        kept = [
            library for library in self.libraries if isinstance(library, Roundel) or library.name in names
        ]
        return dataclasses.replace(self, libraries=kept, rivals=[one for one in self.rivals if one in kept])

    def variants(self, library: Library) -> Sequence[Variant]:
        choices = [DEFAULTS] if isinstance(library, Roundel) else self.tuning(library, self.layout)
        return [variant for variant in choices if any(map(variant.suits, self.sizes))]

    def part_for(self, variant: Variant) -> Case:
        return self.with_sizes([size for size in self.sizes if variant.suits(size)])

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        copies = [f"{_COPY}:{size}" for size in self.sizes if self.beside_copy and library is ROUNDEL]
        command = [library.timing_program(), *self.workloads().values(), *copies]
        return [library.job(variant, self.layout, command)]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        before = traffic()
        report = self.report(jobs[0])
        samples = {}
        payload = 0.0
        for point, workload in self.workloads().items():
            seconds, round_trip, runs = report[workload]
            payload += runs * (point.size or 0)
            copy = report.get(f"{_COPY}:{point.size}")
            samples[point] = Sample(seconds, round_trip or None, {"copy_seconds": copy[0]} if copy else {})
        check_routes(jobs[0], payload, before, traffic())
        return samples

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        assert point.size is not None
        # Below this, a copy takes about as long as reading the clock.
        if not self.beside_copy or point.size < MIB // 16:
            return []
        copy = statistics.median(best[ROUNDEL].readings("copy_seconds"))
        return [
            Gauge("copy", self.layout.ranks * point.size / copy / 1e9, " GB/s"),
            Gauge("copies", best[ROUNDEL].median / copy, ""),
        ]


@dataclass(frozen=True, kw_only=True)
class ShapedCase(CollectiveCase):
    """An allreduce on links of a known rate. A ring sends 2(N-1)/N of the tensor from each host."""

    least_percent_of_link: float

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        hosts, rate = self.layout.hosts, self.layout.link_bits_per_second
        assert point.size is not None
        assert rate is not None
        percent = 100 * (2 * (hosts - 1) / hosts * point.size * 8 / rate) / best[ROUNDEL].median
        return [
            Gauge("of link", percent, "%", at_least=self.least_percent_of_link),
            Gauge("with headers", percent / TCP_PAYLOAD_SHARE, "%"),
        ]


@dataclass(frozen=True, kw_only=True)
class DelayedCase(CollectiveCase):
    """On links with a delay. In each round the links themselves are measured too, after Roundel's job."""

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        probes = [Job([bench_program("probe_links")], {})] if library is ROUNDEL else []
        return [*super().jobs(library, variant), *probes]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        samples = super().measure(jobs)
        lines = [line.split() for probe in jobs[1:] for line in probe.run().output.splitlines()]
        readings = {name: float(figure) for name, figure in lines}
        return {point: dataclasses.replace(sample, readings=readings) for point, sample in samples.items()}

    def conditions(self, best: Best) -> list[Gauge]:
        ours = best[ROUNDEL]
        return [Gauge(name, statistics.median(ours.readings(name)), "") for name in ours.samples[0].readings]


@dataclass(frozen=True, kw_only=True)
class BusyCase(CollectiveCase):
    """Beside a spinning process for each usable CPU, none of them bound to one."""

    # Roundel's time, divided by its time with a wait that sleeps at once.
    most_of_passive: float
    libraries: Sequence[Library] = (ROUNDEL, PASSIVE, *LIBRARIES[1:])

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        spin = ["setpriv", "--pdeathsig", "KILL", "sh", "-c", "while :; do :; done"]
        with contextlib.ExitStack() as stack:
            for _ in os.sched_getaffinity(0):
                stack.callback(stack.enter_context(subprocess.Popen(spin)).kill)
            return super().measure(jobs)

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        times = best[ROUNDEL].median / best[PASSIVE].median
        return [Gauge("of passive", times, "x", at_most=self.most_of_passive)]
