"""A view of the process table."""

import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field

from comparison.pidfd import Pidfd


@dataclass(frozen=True)
class Process:
    pid: int  # As the test sees it, also for a process in a test host's PID namespace.
    parent: int
    group: int
    name: str
    network: str  # Its network namespace.
    environment: dict[str, str]
    pidfd: Pidfd = field(compare=False)

    def __repr__(self) -> str:
        return f"{self.name}[{self.pid}]"

    def kill(self, number: int = signal.SIGKILL) -> None:
        self.pidfd.send_signal(number)


def living_processes() -> Iterator[Process]:
    """Those that we may inspect. Zombies are left out. Each holds a descriptor, so keep few."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            pidfd = Pidfd(pid)
            variables = pidfd.read("environ").split("\0")
            name, state, parent, group = pidfd.stat()
            network = pidfd.readlink("ns/net")
        except OSError:
            continue
        if state != "Z":
            environment = dict(variable.split("=", 1) for variable in variables if "=" in variable)
            yield Process(pid, parent, group, name, network, environment, pidfd)
