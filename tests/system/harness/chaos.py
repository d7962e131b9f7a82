"""Disturbs an elastic job on the test hosts at random, and checks that nothing comes of it."""

import contextlib
import random
import re
import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Cluster
from harness.elastic import EXIT_WITH_0, FAIL_TO_SAVE, HANG, ElasticJob
from harness.jobs import Launcher
from harness.processes import Process
from harness.waiting import wait_until

SLOTS = 2
SIZE = SLOTS * len(Cluster.hosts)
HOST_TIMEOUT = 2
HANG_TIMEOUT = 3


@dataclass(frozen=True)
class Footprint:
    descriptors: int
    kilobytes: int

    @staticmethod
    def of(pid: int) -> "Footprint":
        resident = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        return Footprint(len(list(Path(f"/proc/{pid}/fd").iterdir())), int(resident[1]))


class Chaos:
    """One worker is never harmed, though it need not be rank 0: with none left, the job would rightly fail.

    Faults come in bursts, at distances that make later ones hit the recovery or the transfer of the state.
    """

    def __init__(
        self, launcher: Launcher, cluster: Cluster, seed: int, kind: type[ElasticJob] = ElasticJob
    ) -> None:
        self._cluster = cluster
        self._random = random.Random(seed)
        self._listed = set(cluster.hosts)
        self._is_cut = False
        # A slot at which five workers in a row die young is banned, and must come back.
        flags = (
            f"-np {SIZE} --min-np 1 --blacklist-cooldown-range 1 1 --checkpoint-dir saved "
            f"--checkpoint-interval 1 --host-timeout {HOST_TIMEOUT} --hang-timeout {HANG_TIMEOUT}"
        ).split()
        self.job = kind(
            launcher,
            *flags,
            hosts=self._listing(),
            settings="every=2 ballast=8",
            env={"ROUNDEL_HOST_TIMEOUT": "3"},
        )
        self.job.await_size(SIZE)
        self._spared = self.job.workers("h2")[1]
        self.faults: Counter[str] = Counter()

    def run(self, faults: int, progress: Callable[[int], None] = lambda _: None) -> None:
        of_workers = {self._kill: 20, self._exit_with_0: 8, self._fail_to_save: 8, self._kill_at_once: 2}
        kinds = of_workers | {
            self._hang: 2,
            self._freeze: 2,
            self._kill_agent: 2,
            self._cut: 2,
            self._drain: 4,
            self._remove: 4,
        }
        while self.faults.total() < faults:
            with contextlib.ExitStack() as repairs:
                # With a second host gone too, nothing would tell the two ends of a link apart.
                breaks_links = self._random.random() < 0.03
                if breaks_links:
                    self._break_links(repairs)
                    self.faults["break_links"] += 1
                choice = of_workers if breaks_links else kinds
                for _ in range(self._random.randint(0 if breaks_links else 1, 4)):
                    kind = self._random.choices(list(choice), list(choice.values()))[0]
                    if kind(repairs):
                        self.faults[kind.__name__.strip("_")] += 1
                    # Only the faults' distance.
                    time.sleep(self._random.choice([0, 0.003, 0.01, 0.03, 0.12, 0.15]))
            self._settle()
            progress(self.faults.total())

    def footprints(self) -> dict[str, Footprint]:
        """Of the processes that last as long as the job."""
        lasting = {
            "launcher": self.job.job.launcher.pid,
            "agent": self._spared.parent,
            "worker": self._spared.pid,
        }
        return {name: Footprint.of(pid) for name, pid in lasting.items()}

    def _listing(self) -> str:
        return " ".join(f"{host}:{SLOTS}" for host in sorted(self._listed))

    def _victim(self, host: str | None = None) -> Process | None:
        others = [worker for worker in self.job.workers(host) if worker != self._spared]
        return self._random.choice(others) if others else None

    def _other_host(self) -> str:
        return self._random.choice(["h1", "h3"])

    def _signal(self, victim: Process | None, number: int, agent: bool = False) -> bool:
        if victim and agent:
            victim = next((p for p in self.job.job.processes() if p.pid == victim.parent), None)
        if victim:
            victim.kill(number)
        return victim is not None

    def _kill(self, _: contextlib.ExitStack) -> bool:
        return self._signal(self._victim(), signal.SIGKILL)

    def _kill_at_once(self, _: contextlib.ExitStack) -> bool:
        victims = [worker for worker in self.job.workers() if worker != self._spared]
        for victim in victims:
            victim.kill()
        return bool(victims)

    def _exit_with_0(self, _: contextlib.ExitStack) -> bool:
        return self._signal(self._victim(), EXIT_WITH_0)

    def _fail_to_save(self, _: contextlib.ExitStack) -> bool:
        return self._signal(self._victim(), FAIL_TO_SAVE)

    def _hang(self, _: contextlib.ExitStack) -> bool:
        return self._signal(self._victim(), HANG)

    def _break_links(self, repairs: contextlib.ExitStack) -> None:
        """One host hears nothing from the other two, though they hear it, and its login works."""

        def evicted() -> list[str]:
            return re.findall(r"(\w+) is set aside, since its links", self.job.job.output().stderr)[before:]

        def await_eviction() -> None:
            assert wait_until(evicted, lambda: f"an eviction: {self.job.job.output()}", 90) == [host]

        host, before = self._other_host(), 0
        before = len(evicted())
        peers = ", ".join(self._cluster.address(other) for other in self._cluster.hosts if other != host)
        repairs.enter_context(self._cluster.firewall(host, f"ip saddr {{ {peers} }} drop"))
        repairs.callback(await_eviction)

    def _kill_agent(self, _: contextlib.ExitStack) -> bool:
        return self._signal(self._victim(self._other_host()), signal.SIGKILL, agent=True)

    def _freeze(self, repairs: contextlib.ExitStack) -> bool:
        victim = self._victim()
        if victim:
            self._repair_within(
                repairs,
                self._random.choice([0.3, HOST_TIMEOUT + 0.5]),
                lambda: self._signal(victim, signal.SIGCONT),
            )
        return self._signal(victim, signal.SIGSTOP)

    def _cut(self, repairs: contextlib.ExitStack) -> bool:
        if self._is_cut:
            return False
        self._is_cut = True
        repairs.enter_context(self._cluster.firewall(self._other_host(), "drop"))
        self._repair_within(repairs, self._random.choice([0.3, HOST_TIMEOUT + 0.5]), lambda: None)
        return True

    def _drain(self, repairs: contextlib.ExitStack) -> bool:
        host = self._other_host()
        return self._signal(self._victim(host), signal.SIGTERM, agent=True) and self._remove(repairs, host)

    def _remove(self, repairs: contextlib.ExitStack, host: str | None = None) -> bool:
        """The host joins again afterwards."""
        host = host or self._other_host()
        if host not in self._listed:
            return False
        self._listed.remove(host)
        self.job.list_hosts(self._listing())
        self._repair_within(repairs, 1.5, lambda: None)
        return True

    def _repair_within(
        self, repairs: contextlib.ExitStack, seconds: float, repair: Callable[[], object]
    ) -> None:
        due = time.monotonic() + seconds
        repairs.callback(repair)
        repairs.callback(lambda: time.sleep(max(0, due - time.monotonic())))  # The fault's length.

    def _settle(self) -> None:
        """Until the job trains at its full size."""
        self._is_cut = False
        self._listed = set(self._cluster.hosts)
        self.job.list_hosts(self._listing())

        def is_whole() -> bool:
            assert self.job.job.launcher.poll() is None, self.job.job.output()
            assert self._spared in self.job.workers(), f"a healthy worker is gone: {self.job.job.output()}"
            return len(self.job.workers()) == SIZE and self.job.size_now() == SIZE

        wait_until(is_whole, lambda: f"the job to be whole again: {self.job.job.output()}", 90)
