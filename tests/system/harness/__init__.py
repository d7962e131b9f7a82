"""Starts real jobs for the system tests. The fixtures of conftest.py are the way in."""

from harness.cluster import Cluster
from harness.jobs import Job, Launcher, Result
from harness.paths import BUILD, ROOT, ROUNDEL, program, python
from harness.terminal import Terminal
from harness.waiting import wait_until

__all__ = [
    "BUILD",
    "ROOT",
    "ROUNDEL",
    "Cluster",
    "Job",
    "Launcher",
    "Result",
    "Terminal",
    "program",
    "python",
    "wait_until",
]
