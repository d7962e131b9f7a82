"""Running `roundel run` with a deadline, and checking that it leaves nothing behind."""

import os
import re
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Cluster
from harness.gpus import hide_real_gpus
from harness.paths import ROUNDEL
from harness.processes import Process, living_processes
from harness.waiting import wait_until

# Every process of a job inherits this variable, which is how the harness finds them.
MARK = "ROUNDEL_TEST_JOB"


@dataclass(frozen=True, repr=False)
class Result:
    """How a job ended. Bytes that are not UTF-8 are kept as surrogates, as by os.fsdecode."""

    status: int
    stdout: str
    stderr: str
    seconds: float

    def lines(self, rank: int, stream: str = "stdout") -> list[str]:
        """What one rank printed on "stdout" or "stderr", without the tags."""
        tag = f"[{rank}]<{stream}>:"
        return [line[len(tag) :] for line in getattr(self, stream).split("\n") if line.startswith(tag)]

    @property
    def verdict(self) -> str:
        """The launcher's own lines on standard error."""
        return re.sub(r"(?m)^\[\d+\]<stderr>:.*\n", "", self.stderr)

    def __repr__(self) -> str:
        return f"status {self.status}\n--- stdout\n{self.stdout[-4000:]}\n--- stderr\n{self.stderr[-4000:]}"


class Job:
    """A running `roundel run`. Launcher.start makes one."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        logs: Path,
        cluster: Cluster | None,
        streams: Mapping[str, int | None],
    ) -> None:
        self._mark = uuid.uuid4().hex
        self._cluster = cluster
        self._stdout, self._stderr = logs / f"{self._mark}.out", logs / f"{self._mark}.err"
        self._begun = time.monotonic()
        with self._stdout.open("wb") as out, self._stderr.open("wb") as err:
            given = {name: stream for name, stream in streams.items() if stream is not None}
            self.launcher = subprocess.Popen(
                cluster.on_head(command, cwd) if cluster else command,
                env={**os.environ, **hide_real_gpus(), **env, MARK: self._mark},
                cwd=cwd,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **given},
            )

    def output(self) -> Result:
        """What has been printed so far. The status is None while the launcher runs."""
        stdout, stderr = (os.fsdecode(path.read_bytes()) for path in (self._stdout, self._stderr))
        return Result(self.launcher.poll(), stdout, stderr, time.monotonic() - self._begun)

    def wait_for(self, text: str, count: int = 1, timeout: float = 30) -> None:
        """Waits until `text` has been printed `count` times, on either stream."""

        def printed() -> bool:
            output = self.output()
            found = (output.stdout + output.stderr).count(text) >= count
            assert found or output.status is None, f"the job ended without {count} x {text!r}: {output}"
            return found

        wait_until(printed, lambda: f"{count} x {text!r}: {self.output()}", timeout)

    def processes(self) -> list[Process]:
        """All that the job has running. On a cluster that includes whatever a login has started."""
        return [
            process
            for process in living_processes()
            if process.environment.get(MARK) == self._mark
            or (self._cluster and self._cluster.hosts_guest(process))
        ]

    def worker(self, rank: int) -> Process:
        """The process that the agent started for this rank, on whichever host. Use .kill(signal) on it."""
        of_rank = {p.pid: p for p in self.processes() if p.environment.get("HOROVOD_RANK") == str(rank)}
        eldest = [process for process in of_rank.values() if process.parent not in of_rank]
        assert eldest, f"rank {rank} is not running: {self.output()}"
        return min(eldest, key=lambda process: process.pid)

    def agent(self, rank: int) -> Process:
        """The agent above that rank. Its parent is the keeper."""
        return self.parent_of(self.worker(rank))

    def parent_of(self, child: Process) -> Process:
        return next(process for process in self.processes() if process.pid == child.parent)

    def signal_group(self, number: int) -> None:
        """Signals the launcher's process group, as a terminal does."""
        for process in self.processes():
            if process.group == self.launcher.pid:
                process.kill(number)

    def wait(self, timeout: float = 60, linger: float = 0) -> Result:
        """Waits for the launcher to exit, and fails the test if any process of the job is left.

        `linger` gives them that many seconds more, for tests that kill the launcher or cut a link.
        """
        try:
            self.launcher.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the job is still running after {timeout} s: {self.output()}") from None
        result = self.output()

        def left() -> list[Process]:
            return [process for process in self.processes() if MARK in process.environment]

        wait_until(lambda: not left(), lambda: f"{left()} to end: {result}", linger)
        # A remote agent whose login was cut short learns so a moment later. It has started no worker.
        wait_until(lambda: not self.processes(), lambda: f"{self.processes()} to end: {result}", linger + 3)
        return result

    def kill(self) -> None:
        """Kills every process of the job."""

        def none_left() -> bool:
            processes = self.processes()
            for process in processes:
                process.kill()
            return not processes

        self.launcher.kill()
        self.launcher.wait()
        wait_until(none_left, "the job's processes to die")


class Launcher:
    """Starts jobs: on this machine, or from the head of a cluster. Jobs run in `directory` by default.

    Arguments are those of `roundel run`, or of another `subcommand`. Numbers and paths become strings.
    """

    def __init__(self, directory: Path, logs: Path, cluster: Cluster | None = None) -> None:
        self.directory = directory
        self._logs = logs
        self._cluster = cluster
        self._jobs: list[Job] = []

    def start(
        self,
        *arguments: object,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdin: int | None = None,
        stdout: int | None = None,
        stderr: int | None = None,
        prefix: Sequence[str] = (),
        subcommand: str = "run",
    ) -> Job:
        """Starts a job and returns at once.

        `env` adds to the test's variables. The streams are descriptors, in place of /dev/null and the logs.
        `prefix` is a command that wraps the launcher, such as ["nohup"].
        """
        command = [*prefix, str(ROUNDEL), subcommand, *map(str, arguments)]
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        self._jobs.append(Job(command, env or {}, cwd or self.directory, self._logs, self._cluster, streams))
        return self._jobs[-1]

    def run(
        self,
        *arguments: object,
        status: int | None = 0,
        timeout: float = 60,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        subcommand: str = "run",
    ) -> Result:
        """Runs a job. Fails the test unless it ends in time, cleanly, and with `status` (None: any)."""
        result = self.start(*arguments, env=env, cwd=cwd, subcommand=subcommand).wait(timeout)
        assert status is None or result.status == status, f"expected status {status}, got {result}"
        return result

    def close(self) -> None:
        for job in self._jobs:
            job.kill()
