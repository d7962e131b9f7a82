"""A view of the process table."""

import contextlib
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int  # As the test sees it, also for a process in a test host's PID namespace.
    parent: int
    name: str
    network: str  # Its network namespace.
    environment: dict[str, str]

    def __repr__(self) -> str:
        return f"{self.name}[{self.pid}]"

    def kill(self, number: int = signal.SIGKILL) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)


def living_processes() -> Iterator[Process]:
    """Those that we may inspect. Zombies are left out."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            head, _, tail = os.fsdecode((folder / "stat").read_bytes()).rpartition(")")
            network = os.readlink(folder / "ns" / "net")
            variables = os.fsdecode((folder / "environ").read_bytes()).split("\0")
        except OSError:
            continue
        state, parent = tail.split()[:2]
        if state != "Z":
            environment = dict(variable.split("=", 1) for variable in variables if "=" in variable)
            yield Process(int(folder.name), int(parent), head.partition("(")[2], network, environment)
