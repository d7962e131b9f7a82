"""Runs one job to its end, and times it."""

import math
import os
import select
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from comparison.failure import Failure
from comparison.pidfd import open_pollable

_GRACE_SECONDS = 5
_SECONDS_AFTER_LAST_WORDS = 0.5

# Gets the launcher's process id and the output so far.
Watch = Callable[[int, bytes], None]


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float


@dataclass(frozen=True)
class Job:
    arguments: Sequence[str]
    environment: Mapping[str, str]  # Added to the caller's.
    # For a program that may hang while it exits: soon after printing these, it is stopped and counts as done.
    last_words: bytes | None = None
    deadline_seconds: float = 600

    def __str__(self) -> str:
        return shlex.join([*(f"{key}={value}" for key, value in self.environment.items()), *self.arguments])

    def run(
        self, stdout: int | None = None, watch: Watch | None = None, watch_seconds: float = math.inf
    ) -> Finished:
        """Raises Failure unless the job succeeds.

        `stdout` is a descriptor to take the job's standard output. `watch` is called at the start, whenever
        there is more output, and every `watch_seconds`.
        """
        environment = {**os.environ, **self.environment}
        start = time.perf_counter()
        try:
            launcher = subprocess.Popen(
                self.arguments,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if stdout is None else stdout,
                stderr=subprocess.STDOUT if stdout is None else subprocess.PIPE,
            )
        except OSError as error:
            raise Failure(
                f"cannot start {self.arguments[0]}: {error.strerror}. Run scripts/setup bench."
            ) from error
        try:
            output = _read_until_exit(
                launcher, start + self.deadline_seconds, watch, watch_seconds, self.last_words
            )
            seconds = time.perf_counter() - start
        except _HangsAtExit as hang:
            return Finished(hang.output, time.perf_counter() - start)
        except TimeoutError:
            raise Failure(f"a job did not end within {self.deadline_seconds:g} s:\n  {self}") from None
        finally:
            _stop(launcher)
        if launcher.returncode != 0:
            raise Failure(f"a job failed with status {launcher.returncode}:\n  {self}\n{output}")
        return Finished(output, seconds)


@dataclass
class _HangsAtExit(Exception):
    output: str


def _read_until_exit(
    launcher: subprocess.Popen[bytes],
    deadline: float,
    watch: Watch | None,
    watch_seconds: float,
    last_words: bytes | None,
) -> str:
    """Waits on a pidfd, since Popen's own timeouts poll, which would add to the time of a short job."""
    stream = launcher.stdout or launcher.stderr
    assert stream is not None
    output = bytearray()
    with stream as pipe, open(open_pollable(launcher.pid), "rb", buffering=0) as exited:
        waiting = [pipe, exited]
        while waiting:
            if watch:
                watch(launcher.pid, bytes(output))
            if done := last_words is not None and last_words in output:
                deadline = min(deadline, time.perf_counter() + _SECONDS_AFTER_LAST_WORDS)
            if (left := deadline - time.perf_counter()) <= 0:
                raise _HangsAtExit(output.decode(errors="replace")) if done else TimeoutError
            ready, _, _ = select.select(waiting, [], [], min(left, watch_seconds))
            for source in ready:
                chunk = os.read(pipe.fileno(), 1 << 16) if source is pipe else b""
                output += chunk
                if not chunk:
                    waiting.remove(source)
    launcher.wait()
    return output.decode(errors="replace")


def _stop(launcher: subprocess.Popen[bytes]) -> None:
    """SIGTERM first, on which every launcher ends its workers. Does nothing to one that has exited."""
    launcher.terminate()
    try:
        launcher.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        launcher.kill()
        launcher.wait()
