"""Training under regular kills: rd.elastic with a spare, beside torchrun with checkpoints and torchft."""

import contextlib
import dataclasses
import shlex
import signal
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from comparison.build_folder import ROOT
from comparison.case import Best, Case, Gauge, Point, Sample
from comparison.failure import Failure
from comparison.job import Job
from comparison.layout import Layout
from comparison.libraries import ROUNDEL, Library, Roundel, Variant
from comparison.processes import hold_descendant
from comparison.python_cases import ENVIRONMENT, PROGRAMS, PYTHON, Torchrun, version_of
from comparison.step_log import StepLog, batches_at, seconds_to_next_step

NEXT_STEP, KEPT_STEP = "SIGKILL to next step", "time per kept step"
_WORKER = str(PROGRAMS / "train_under_kills.py")
_WARM_UP_SECONDS = 3
_SPARED = "BENCH_NO_KILLS"
# A shell does not pass SIGTERM on, so what it starts must end with it.
_TIED = ["setpriv", "--pdeathsig=KILL"]


class Undisturbed(Roundel):
    name = "undisturbed"
    title = "Undisturbed"


class RestartingTorchrun(Torchrun):
    name = "torchrun"
    title = "torchrun"


class Torchft(Library):
    name = "torchft"
    title = "torchft"
    programs = ROOT / ".venv" / "torchft" / "bin"

    def launcher(self) -> list[str]:
        return [str(self.programs / "torchft_lighthouse"), "--bind=127.0.0.1:29510"]

    def placement(self, layout: Layout) -> list[str]:
        return [f"--min_replicas={layout.ranks - 1}", "--join_timeout_ms=100", "--quorum_tick_ms=10"]

    def version(self) -> str:
        return version_of("torchft", str(self.programs / "python"), "elastic-bench")


UNDISTURBED = Undisturbed()
RESTARTS = RestartingTorchrun()
TORCHFT = Torchft()


class _TimeIsUp(Exception):
    pass


class _Killer:
    """Watches a job, and kills one rank after the other, each in the middle of its period."""

    def __init__(self, log: StepLog, ranks: int, seconds: float, period: float, kills: int) -> None:
        self.start = float("inf")
        self.killed: list[float] = []
        self.output = b""
        self._log = log
        self._ranks = ranks
        self._seconds = seconds
        self._period = period
        self._kills = kills

    def __call__(self, _launcher: int, output: bytes) -> None:
        self.output = output
        self._log.read()
        now, count = time.monotonic(), len(self.killed)
        if len(self._log.newest) == self._ranks:
            self.start = min(self.start, now + _WARM_UP_SECONDS)
        if now > self.start + self._seconds:
            raise _TimeIsUp
        # On a slow machine, a job gets the time to have all its ranks back.
        is_whole = not self.killed or min(step.begun for step in self._log.newest.values()) > self.killed[-1]
        if is_whole and count < self._kills and now > self.start + (count + 0.5) * self._period:
            victim = hold_descendant(self._log.newest[count % self._ranks].pid)
            self.killed.append(time.monotonic())
            victim.send_signal(signal.SIGKILL)


@dataclass(frozen=True, kw_only=True)
class KillCase(Case):
    """The ranks of the layout are local hosts to Roundel, one host to torchrun, and replicas to torchft."""

    parallelism: str
    seconds: float
    period: float
    least_ratio_to_torchrun: float | None = None
    least_percent_of_undisturbed: float | None = None
    setup: str = "elastic-bench"

    def with_seconds(self, seconds: float) -> Case:
        if seconds < self.period:
            raise ValueError(f"{self.name} has a kill every {self.period:g} s, so give it at least that")
        return dataclasses.replace(self, seconds=seconds)

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        """They run in a folder of their own."""
        ranks = self.layout.ranks
        if library is TORCHFT:
            worker = [*_TIED, str(TORCHFT.programs / "python"), _WORKER, "torchft", self.parallelism, "."]
            replica = shlex.join([*_TIED, "sh", "-c", f"while :; do {shlex.join(worker)}; done"])
            replicas = "".join(f"REPLICA={number} {replica} & " for number in range(ranks))
            lighthouse = shlex.join([*library.launcher(), *library.placement(self.layout)])
            variables = {"TORCHFT_LIGHTHOUSE": "http://127.0.0.1:29510", "RUST_LOG": "error"}
            return [Job(["sh", "-c", f"{replicas}exec {lighthouse} 2>/dev/null"], ENVIRONMENT | variables)]
        if library is RESTARTS:
            flags = [*library.placement(self.layout), "--max-restarts=1000", "--monitor-interval=0.01"]
            command = [*library.launcher(), *flags, _WORKER, "torchrun", self.parallelism, "."]
            return [Job(command, ENVIRONMENT | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})]
        hosts = ",".join(f"127.0.0.{number}:1" for number in range(1, ranks + 2))
        flags = ["-np", str(ranks), "--min-np", str(ranks), "--spares", "1", "-H", hosts]
        command = [*library.launcher(), *flags, PYTHON, _WORKER, "roundel", self.parallelism, "."]
        return [Job(command, ENVIRONMENT | ({_SPARED: "1"} if library is UNDISTURBED else {}))]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        (job,) = jobs
        kills = 0 if _SPARED in job.environment else int(self.seconds // self.period)
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(_TimeIsUp):
            log = StepLog(Path(folder) / "steps")
            killer = _Killer(log, self.layout.ranks, self.seconds, self.period, kills)
            arguments = ["env", f"--chdir={folder}", *job.arguments]
            endless = dataclasses.replace(job, arguments=arguments, deadline_seconds=self.seconds + 300)
            endless.run(watch=killer, watch_seconds=0.1)
            raise Failure(f"a job ended before its time:\n  {job}\n{killer.output.decode(errors='replace')}")

        end = killer.start + self.seconds
        pauses = [
            seconds_to_next_step(log.steps, killed, until) or until - killed
            for killed, until in zip(killer.killed, [*killer.killed[1:], end], strict=False)
        ]
        step = statistics.median(step.ended - step.begun for step in log.steps)
        times = [*range(int(self.seconds)), self.seconds]
        batches = batches_at(log.steps, [killer.start + each for each in times])
        kept = [(each - batches[0]) / self.layout.ranks for each in batches]
        if kept[-1] <= 0:
            raise Failure(f"a job kept no step:\n  {job}\n{killer.output.decode(errors='replace')[-4000:]}")
        readings = {"kills": len(pauses), "worst": max(pauses, default=step), "step": step, "steps": kept[-1]}
        samples = {Point(NEXT_STEP): Sample(statistics.median(pauses or [step]), readings=readings)}
        if UNDISTURBED in self.libraries:
            progress = list(zip(times, kept, strict=True))
            samples[Point(KEPT_STEP)] = Sample(self.seconds / kept[-1], readings=readings, progress=progress)
        return samples

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        ours, is_pause = best[ROUNDEL], point.form == NEXT_STEP
        fewest = min(min(one.readings("kills")) for each, one in best.items() if each is not UNDISTURBED)
        gauges = [Gauge("kills", fewest, "", at_least=self.seconds // self.period)]
        if RESTARTS not in self.rivals:
            bound = self.least_ratio_to_torchrun if is_pause else None
            gauges.append(Gauge("against torchrun", best[RESTARTS].median / ours.median, "x", at_least=bound))
        if not is_pause:
            percent = 100 * best[UNDISTURBED].median / ours.median
            gauges.append(Gauge("of undisturbed", percent, "%", at_least=self.least_percent_of_undisturbed))
        return gauges
