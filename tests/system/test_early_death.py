"""An elastic job recovers from a fatal signal without waiting for the kernel to free the worker's memory."""

import contextlib
import os
import platform
import re
import signal
from pathlib import Path

import pytest

from harness import python, wait_until

pytestmark = pytest.mark.skipif(
    tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 15), reason="needs Linux 6.15"
)

SLEEPER = """
import os, signal, sys, threading
for _ in range(2):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
signal.signal(signal.SIGUSR1, lambda *_: os.execv(sys.executable, [sys.executable, "-c", "print('anew')"]))
print("ready")
signal.pause()
"""


def start_watched(roundel):
    """A job of two, and its rank 1 once the agent watches that one's threads."""
    job = roundel.start("-np", 2, "--min-np", 1, *python(SLEEPER))
    job.wait_for("ready", count=2)
    worker = job.worker(1)
    agent = job.parent_of(worker).pid
    threads = set(os.listdir(f"/proc/{worker.pid}/task")) - {str(worker.pid)}

    def watches():
        watched = set()
        for entry in os.scandir(f"/proc/{agent}/fdinfo"):
            with contextlib.suppress(FileNotFoundError):
                watched.update(re.findall(r"(?m)^Pid:\s+(\d+)", Path(entry).read_text()))
        return threads <= watched

    wait_until(watches, "the agent to watch the threads")
    return job, worker


def test_a_death_is_reported_once_and_the_slot_gets_a_new_worker(roundel):
    job, worker = start_watched(roundel)
    worker.kill(signal.SIGTERM)
    job.wait_for("ready", count=3)
    (line,) = job.output().verdict.splitlines()
    assert line.endswith(" rank 1 on localhost was killed by SIGTERM")


def test_an_exec_ends_the_threads_and_is_no_death(roundel):
    job, worker = start_watched(roundel)
    worker.kill(signal.SIGUSR1)
    job.wait_for("anew")
    assert "killed" not in job.output().verdict
