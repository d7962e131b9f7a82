"""What running processes use of the machine."""

import contextlib
import os
import re
import time
from collections import defaultdict
from pathlib import Path

from comparison.failure import Failure
from comparison.pidfd import Pidfd


class PeakMemory:
    """Watches a job for the most resident memory that its launcher's own process has had.

    The kernel's figure at exit will not do: it covers the launcher's children, and this script as well.
    """

    def __init__(self) -> None:
        self.bytes = 0

    def __call__(self, launcher: int, _output: bytes) -> None:
        # A process that is exiting has no such line.
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{launcher}/status").read_text()):
            self.bytes = int(peak[1]) * 1024


def descendants() -> list[int]:
    """Of this process. That includes whatever runs on the hosts that it has made."""
    children = defaultdict(list)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(process.name))
    found = list(children[os.getpid()])
    for pid in found:
        found += children[pid]
    return found


def hold_descendant(pid: int) -> Pidfd:
    """For an id that a job has printed. Raises Failure unless it still names a process below this one."""
    try:
        held = ancestor = Pidfd(pid)
        while ancestor.pid != os.getpid():
            ancestor = ancestor.parent()
    except OSError:
        raise Failure(f"process {pid} of a job has ended before its time") from None
    return held


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, to the nanosecond. /proc/PID/stat counts in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)  # The clock that clock_getcpuclockid(3) names.
