"""A host's cores and memory, as its cgroups bound them."""

import json
import os
import shlex

import pytest

from harness import python
from harness.cgroups import cgroup

LIMIT = 96 << 20
GREEDY = shlex.join(python(f"b'x' * {4 * LIMIT}"))
SHOW_THREADS = ["sh", "-c", "echo $OMP_NUM_THREADS"]


@pytest.fixture
def join_small_group():
    """Ask for it ahead of the launcher, so that it is removed after the job's processes."""
    v1 = {"memory.limit_in_bytes": LIMIT, "memory.memsw.limit_in_bytes": LIMIT}
    with cgroup("memory", v1, {"memory.max": LIMIT, "memory.swap.max": 0}) as command:
        yield command


def after(script):
    return ["sh", "-c", f'{script}; exec "$@"', "sh"]


@pytest.mark.alone
def test_a_worker_that_the_kernel_kills_is_out_of_memory(join_small_group, ssh, cluster):
    script = f"[ $RANK = 1 ] && exec {GREEDY}; exec sleep 600"
    with cluster.home_file(".bashrc", f"[ $(hostname) != h2 ] || {join_small_group}"):
        result = ssh.run("--result-file", "result.json", "-H", "h1,h2", "sh", "-c", script, status=137)
    assert (
        "rank 1 on h2 was killed by SIGKILL: out of memory (the cgroup's limit is 96 MiB)" in result.verdict
    )
    cause = json.loads((ssh.directory / "result.json").read_text())["cause"]
    assert (cause["rank"], cause["host"], cause["signal"], cause["out_of_memory"]) == (
        1,
        "h2",
        "SIGKILL",
        True,
    )


@pytest.mark.alone
def test_a_worker_whose_child_the_kernel_kills_is_told_apart(join_small_group, roundel):
    result = roundel.start("-np", 1, "sh", "-c", f"{GREEDY} || exit 3", prefix=after(join_small_group)).wait()
    assert (
        "exited with status 3 after the kernel killed a process in its cgroup: out of memory"
        in result.verdict
    )


@pytest.mark.alone
def test_a_kill_from_before_the_job_is_no_evidence(join_small_group, roundel):
    prefix = after(f"{join_small_group}; {GREEDY}; echo $?")
    result = roundel.start("-np", 1, "sh", "-c", "kill -KILL $$", prefix=prefix).wait()
    assert result.stdout == "137\n"
    assert result.verdict.endswith("rank 0 on localhost was killed by SIGKILL\n")


@pytest.fixture
def two_cores():
    """A prefix that leaves the launcher two cores, and no OMP_NUM_THREADS."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    return ["env", "--unset=OMP_NUM_THREADS", "taskset", "--cpu-list", f"{first},{second}"]


@pytest.mark.parametrize(
    ("hosts", "threads"),
    [("localhost:1", "2"), ("localhost:2", "1"), ("localhost:3", "1"), ("localhost,127.0.0.2", "1")],
)
def test_threads_are_the_workers_share_of_the_machine(roundel, two_cores, hosts, threads):
    assert roundel.start("-H", hosts, *SHOW_THREADS, prefix=two_cores).wait().lines(0) == [threads]


def test_threads_heed_a_cgroups_quota(roundel, two_cores):
    with cgroup("cpu", {"cpu.cfs_quota_us": 150_000}, {"cpu.max": "150000 100000"}) as join:
        result = roundel.start("-np", 1, *SHOW_THREADS, prefix=[*two_cores, *after(join)]).wait()
    assert result.lines(0) == ["1"]


def test_threads_that_the_user_set_are_kept(anywhere):
    launcher, hosts = anywhere
    assert launcher.run("-H", hosts[0], *SHOW_THREADS, env={"OMP_NUM_THREADS": "37"}).lines(0) == ["37"]
