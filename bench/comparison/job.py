"""Runs one job to its end, and times it."""

import os
import select
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from comparison.failure import Failure

_DEADLINE_SECONDS = 600
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float


@dataclass(frozen=True)
class Job:
    arguments: Sequence[str]
    environment: Mapping[str, str]  # Added to the caller's.

    def __str__(self) -> str:
        return shlex.join([*(f"{key}={value}" for key, value in self.environment.items()), *self.arguments])

    def run(self) -> Finished:
        """Raises Failure unless the job succeeds."""
        environment = {**os.environ, **self.environment}
        start = time.perf_counter()
        try:
            launcher = subprocess.Popen(
                self.arguments,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise Failure(
                f"cannot start {self.arguments[0]}: {error.strerror}. Run scripts/setup bench."
            ) from error
        try:
            output = _read_until_exit(launcher, start + _DEADLINE_SECONDS)
            seconds = time.perf_counter() - start
        except TimeoutError:
            raise Failure(f"a job did not end within {_DEADLINE_SECONDS} s:\n  {self}") from None
        finally:
            _stop(launcher)
        if launcher.returncode != 0:
            raise Failure(f"a job failed with status {launcher.returncode}:\n  {self}\n{output}")
        return Finished(output, seconds)


def _read_until_exit(launcher: subprocess.Popen[bytes], deadline: float) -> str:
    """Waits on a pidfd, since Popen's own timeouts poll, which would add to the time of a short job."""
    assert launcher.stdout is not None
    output = bytearray()
    with launcher.stdout as pipe, open(os.pidfd_open(launcher.pid), "rb", buffering=0) as exited:
        waiting = [pipe, exited]
        while waiting:
            ready, _, _ = select.select(waiting, [], [], max(0, deadline - time.perf_counter()))
            if not ready:
                raise TimeoutError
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
