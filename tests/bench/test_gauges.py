"""The figures that bench/compare shows besides times, and their bounds."""

import subprocess
import sys

import pytest

from comparison.case import Point, Sample, Series
from comparison.catalogue import CASES
from comparison.job import Job
from comparison.processes import PeakMemory, cpu_seconds, descendants
from comparison.results import Row
from comparison.sizes import GIB, MIB


def row_of(name, point, seconds, peers_seconds=1, **readings):
    case = next(case for case in CASES if case.name == name)
    times = [seconds if library.name == "roundel" else peers_seconds for library in case.libraries]
    series = [
        Series(library, "defaults", [Sample(time, readings=readings)])
        for library, time in zip(case.libraries, times, strict=True)
    ]
    return Row(case, point, series)


@pytest.mark.parametrize(("seconds", "percent", "met"), [(0.85, 94.7, True), (0.9, 89.5, False)])
def test_the_share_of_a_link_counts_headers_against_roundel(seconds, percent, met):
    row = row_of("shaped", Point("in-place", 64 * MIB), seconds)
    assert [gauge.value for gauge in row.gauges(row)] == pytest.approx([percent, percent * 1.0456], abs=0.1)
    assert row.met(row) is met


@pytest.mark.parametrize(("seconds", "peak", "met"), [(16, 16e6, True), (17, 2e6, False), (2, 17e6, False)])
def test_time_and_memory_may_each_grow_as_fast_as_the_hosts(seconds, peak, met):
    first = row_of("hosts", Point("4 hosts"), 1, launcher_peak_bytes=1e6)
    assert row_of("hosts", Point("64 hosts"), seconds, launcher_peak_bytes=peak).met(first) is met


@pytest.mark.parametrize(("seconds", "peak", "met"), [(1, 99e6, True), (3, 99e6, False), (1, 101e6, False)])
def test_output_must_be_both_fast_and_lean(seconds, peak, met):
    row = row_of("output", Point(size=GIB), seconds, peers_seconds=2, launcher_peak_bytes=peak)
    assert row.met(row) is met


def test_a_launchers_peak_includes_what_it_freed_but_not_its_children():
    script = """
import subprocess, sys
len(b"x" * 50_000_000)
subprocess.run([sys.executable, "-c", "len(b'x' * 150_000_000)"])
"""
    peak = PeakMemory()
    Job([sys.executable, "-c", script], {}).run(watch=peak, watch_seconds=0.001)
    assert 50e6 < peak.bytes < 100e6


def test_the_cpu_time_of_a_grandchild_is_counted():
    script = "import time\nwhile time.process_time() < 0.1: pass\nprint(flush=True)\ninput()"
    command = ["sh", "-c", '"$@"; true', "-", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        assert sum(map(cpu_seconds, set(descendants()) - {shell.pid})) >= 0.1
        shell.communicate(b"\n", timeout=20)
