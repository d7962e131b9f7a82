"""How long an elastic job stands still, beside the time that Open MPI needs to start one."""

import contextlib
import dataclasses
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from comparison.build_folder import bench_program
from comparison.case import Best, Case, Gauge, Point, Sample
from comparison.failure import Failure
from comparison.hosts import REMOTE_SHELL, set_link
from comparison.job import Job
from comparison.layout import Layout
from comparison.libraries import ROUNDEL, Library, Variant
from comparison.pidfd import Pidfd
from comparison.processes import hold_descendant

KILL, FROZEN_WORKER, FROZEN_HOST = "kill", "frozen worker", "frozen host"
DRAIN, JOIN, LARGE_JOIN = "drain", "join", "join with much state"
CUT_OFF = "cut-off host"
_FORMS = (KILL, FROZEN_WORKER, FROZEN_HOST, DRAIN, JOIN, LARGE_JOIN)
_HOST_TIMEOUT = 2
_HOSTS = 4


@dataclass(frozen=True)
class _Resumption:
    size: int
    last: float
    now: float


class _Drill:
    """Disturbs one job. Its methods are generators that yield whenever they need more of the job's output."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = ""
        self.seconds: dict[str, list[float]] = {form: [] for form in (*_FORMS, CUT_OFF)}
        self._step = 0
        self._hosts = [f"127.0.0.{number}" for number in range(1, _HOSTS + 1)]
        self._next_host = _HOSTS + 1
        self._list(self._hosts)

    def small(self, tries: int, slow_tries: int) -> Iterator[None]:
        yield from self._await(_HOSTS)
        for form, count in ((KILL, tries), (FROZEN_WORKER, slow_tries), (FROZEN_HOST, slow_tries)):
            for turn in range(count):
                worker, agent = self._processes(self._hosts[turn % _HOSTS])
                start = time.monotonic()
                worker.send_signal(signal.SIGKILL if form == KILL else signal.SIGSTOP)
                if form == FROZEN_HOST:
                    agent.send_signal(signal.SIGSTOP)
                survivors = yield from self._await(_HOSTS - 1)
                self.seconds[form].append(max(each.now for each in survivors) - start)
                yield from self._await(_HOSTS)
        for _ in range(slow_tries):
            self._processes(self._hosts.pop(0))[1].send_signal(signal.SIGTERM)
            self.seconds[DRAIN].append(_pause((yield from self._await(_HOSTS - 1))))
            yield from self._add_host(JOIN)
        (self.folder / "stop").touch()

    def large(self) -> Iterator[None]:
        self._hosts.pop()
        self._list(self._hosts)
        yield from self._await(_HOSTS - 1)
        yield from self._add_host(LARGE_JOIN)
        (self.folder / "stop").touch()

    def cuts(self, addresses: Sequence[str], tries: int) -> Iterator[None]:
        self._list(addresses)
        yield from self._await(_HOSTS)
        for turn in range(tries):
            start = time.monotonic()
            set_link(turn % _HOSTS, is_up=False)
            survivors = yield from self._await(_HOSTS - 1)
            self.seconds[CUT_OFF].append(max(each.now for each in survivors) - start)
            set_link(turn % _HOSTS, is_up=True)
            yield from self._await(_HOSTS)
        (self.folder / "stop").touch()

    def _add_host(self, form: str) -> Iterator[None]:
        self._hosts.append(f"127.0.0.{self._next_host}")
        self._next_host += 1
        self._list(self._hosts)
        self.seconds[form].append(_pause((yield from self._await(_HOSTS))))

    def _list(self, hosts: Sequence[str]) -> None:
        (self.folder / "new").write_text("".join(f"{host}:1\n" for host in hosts))
        (self.folder / "new").rename(self.folder / "hosts")

    def _processes(self, host: str) -> tuple[Pidfd, Pidfd]:
        worker, agent = re.findall(rf"worker {re.escape(host)} (\d+) (\d+)\n", self.output)[-1]
        return hold_descendant(int(worker)), hold_descendant(int(agent))

    def _await(self, size: int) -> Generator[None, None, list[_Resumption]]:
        """Until every rank of a generation of that size has finished a step."""
        while True:
            # A generation is known by its first step, since the lines of two may arrive mixed.
            found: dict[int, list[_Resumption]] = {}
            for step, last, now in re.findall(rf"resumed \S+ {size} (\d+) (\d+) (\d+)\n", self.output):
                found.setdefault(int(step), []).append(_Resumption(size, int(last) / 1e9, int(now) / 1e9))
            if whole := [step for step, ranks in found.items() if step > self._step and len(ranks) == size]:
                self._step = min(whole)
                return found[self._step]
            yield


def _pause(resumptions: Sequence[_Resumption]) -> float:
    """The longest of the ranks that were there before."""
    return max(each.now - each.last for each in resumptions if each.last > 0)


def _run(job: Job, megabytes: int, script: Callable[[_Drill], Iterator[None]]) -> _Drill:
    with tempfile.TemporaryDirectory() as folder:
        drill = _Drill(Path(folder))
        steps = script(drill)
        next(steps)

        def watch(_launcher: int, output: bytes) -> None:
            drill.output = output.decode(errors="replace")
            next(steps, None)

        *launcher, program = job.arguments
        words = ["--host-discovery-script", f"cat {folder}/hosts", program, f"{folder}/stop", str(megabytes)]
        dataclasses.replace(job, arguments=[*launcher, *words]).run(watch=watch)
        return drill


@dataclass(frozen=True, kw_only=True)
class RecoveryCase(Case):
    """Roundel's time is the worst of the tries. Open MPI's is that of a start, at every point."""

    tries: int
    slow_tries: int
    state_megabytes: int

    def with_sizes(self, sizes: Sequence[int]) -> Case:
        return dataclasses.replace(self, state_megabytes=max(1, sizes[-1] // 10**6), tries=2, slow_tries=1)

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        if library is not ROUNDEL:
            return [library.job(variant, self.layout, [library.timing_program(), "once"])]
        flags = ["-np", str(_HOSTS - 1), "--host-timeout", str(_HOST_TIMEOUT), bench_program("elastic_steps")]
        return [Job([*library.launcher(), *flags], {})] * 2

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        if len(jobs) == 1:
            jobs[0].run()
            start = Sample(jobs[0].run().seconds)
            return {Point(form): start for form in _FORMS}

        small = _run(jobs[0], 0, lambda drill: drill.small(self.tries, self.slow_tries))
        large = _run(jobs[1], self.state_megabytes, _Drill.large)
        lost = re.findall(r"drains.*, (\d+) steps? lost", small.output)
        transfer = re.search(r"transfer (\d+)", large.output)
        if len(lost) != self.slow_tries or transfer is None:
            raise Failure(f"an elastic job did not report each change:\n{small.output}\n{large.output}")
        allowances = {
            FROZEN_WORKER: _HOST_TIMEOUT,
            FROZEN_HOST: _HOST_TIMEOUT,
            LARGE_JOIN: int(transfer[1]) / 1e9,
        }
        samples = {}
        for form in _FORMS:
            worst = max(small.seconds[form] + large.seconds[form])
            allowed = allowances.get(form, 0)
            readings = {"worst": worst, "allowed": allowed, "drained_steps": max(map(int, lost))}
            # A timeout counts from the last sign of life, so a recovery can end before the allowance does.
            samples[Point(form)] = Sample(max(worst - allowed, 1e-3), readings=readings)
        return samples

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        ours = best[ROUNDEL]
        return [
            Gauge("worst", max(ours.readings("worst")) * 1e3, " ms"),
            Gauge("allowance", max(ours.readings("allowed")) * 1e3, " ms"),
            Gauge("steps lost in drains", max(ours.readings("drained_steps")), "", at_most=0),
        ]


@contextlib.contextmanager
def _standing_agents(roundel: Sequence[str], addresses: Sequence[str]) -> Iterator[list[str]]:
    """Gives their flags. Unlike the stand-in for ssh, they are reached over the hosts' links."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as agents:
        key = f"{folder}/key"
        Job([*roundel, "keygen", key], {}).run()
        serve = shlex.join([*roundel, "agent", "--listen", "0.0.0.0", "--key", key])
        for address in addresses:
            # The agent stops with its shell, and has gone when its log ends.
            command = [str(REMOTE_SHELL / "ssh"), address, f"setpriv --pdeathsig=TERM {serve} & read -r _"]
            agents.callback(
                subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE).communicate
            )
        yield ["--agents", "--key", key]


@dataclass(frozen=True, kw_only=True)
class CutOffCase(Case):
    """The same for a host whose link goes down. Open MPI starts its ranks on one host here too."""

    tries: int

    def with_sizes(self, sizes: Sequence[int]) -> Case:
        return dataclasses.replace(self, tries=1)

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        if library is not ROUNDEL:
            return [library.job(variant, Layout(slots=_HOSTS), [library.timing_program(), "once"])]
        flags = ["-np", str(_HOSTS), "--min-np", str(_HOSTS - 1), "--host-timeout", str(_HOST_TIMEOUT)]
        return [Job([*library.launcher(), *flags, bench_program("elastic_steps")], {})]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        (job,) = jobs
        *launcher, program = job.arguments
        if launcher[0] != ROUNDEL.launcher()[0]:
            job.run()
            return {Point(CUT_OFF): Sample(job.run().seconds)}
        with _standing_agents(launcher[:1], self.layout.addresses) as flags:
            job = dataclasses.replace(job, arguments=[*launcher, *flags, program])
            worst = max(
                _run(job, 0, lambda drill: drill.cuts(self.layout.addresses, self.tries)).seconds[CUT_OFF]
            )
        return {Point(CUT_OFF): Sample(max(worst - _HOST_TIMEOUT, 1e-3), readings={"worst": worst})}

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        worst = max(best[ROUNDEL].readings("worst"))
        return [Gauge("worst", worst * 1e3, " ms"), Gauge("allowance", _HOST_TIMEOUT * 1e3, " ms")]
