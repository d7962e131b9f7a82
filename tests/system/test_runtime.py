"""The worker library in real jobs: its conformance over SSH, and what it says when a peer goes."""

import signal
import subprocess

import pytest

from harness import program


def test_conformance_across_ssh_hosts(ssh):
    result = ssh.run("-np", 4, "-H", "h1:2,h2:1,h3:1", program("conformance"), "--abort", timeout=240)
    for rank in range(4):
        assert any("All tests passed" in line for line in result.lines(rank))


@pytest.mark.parametrize("victim", [0, 1, 3])
@pytest.mark.parametrize(
    ("operation", "size"),
    [("allreduce", 8), ("allreduce", 8 << 20), ("async", 1 << 20), ("broadcast", 8 << 20), ("barrier", 0)],
)
def test_every_survivor_names_the_rank_that_was_killed(roundel, operation, size, victim):
    hosts = ["localhost", "localhost", "127.0.0.2", "127.0.0.3"]
    job = roundel.start(
        "-np", 4, "-H", "localhost:2,127.0.0.2:1,127.0.0.3:1", program("endless_collectives"), operation, size
    )
    job.wait_for("ready", count=4)
    job.worker(victim).kill()
    result = job.wait()
    assert result.status == 128 + signal.SIGKILL
    for rank in set(range(4)) - {victim}:
        assert (
            f"'step' failed: rank {victim} on {hosts[victim]} was killed by SIGKILL" in result.lines(rank)[-1]
        )


@pytest.mark.parametrize(("number", "account"), [(signal.SIGKILL, "was killed"), (signal.SIGUSR1, "exited")])
def test_ranks_that_wait_for_an_idle_rank_learn_of_its_end(anywhere, number, account):
    launcher, (a, b, c) = anywhere
    job = launcher.start(
        "-np", 5, "-H", f"{a}:2,{b}:2,{c}:1", program("endless_collectives"), "allreduce", 1024, 3
    )
    job.wait_for("ready", count=5)
    job.worker(3).kill(number)
    result = job.wait()
    for rank in (0, 1, 2, 4):
        assert result.lines(rank)[-1].startswith(f"allreduce 'step' failed: rank 3 on {b} {account}"), result


def test_a_broken_link_between_living_ranks_names_both_ends(ssh, cluster):
    job = ssh.start("-np", 2, "-H", "h1:1,h2:1", program("endless_collectives"), "allreduce", 1024)
    job.wait_for("ready", count=2)
    with cluster.firewall("h2", f"ip saddr {cluster.address('h1')} meta l4proto tcp reject with tcp reset"):
        result = job.wait()
    for rank in (0, 1):
        error = result.lines(rank)[-1]
        assert "lost its connection to" in error and "rank 0 on h1" in error and "rank 1 on h2" in error


def test_init_fails_when_a_rank_ends_without_joining(roundel):
    command = f'[ "$RANK" = 1 ] || exec {program("endless_collectives")} barrier 0'
    result = roundel.run("-np", 2, "sh", "-c", command, status=None)
    assert result.status != 0
    assert "cannot join the job" in result.lines(0)[-1] and "rank 1" in result.lines(0)[-1]


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"ROUNDEL_AGENT": "roundel-test-of-an-ended-job"}, "set ROUNDEL_ALONE=1"),
        (
            {"HOROVOD_FUSION_THRESHOLD": "64MB"},
            "HOROVOD_FUSION_THRESHOLD is '64MB'; set it to a whole number",
        ),
    ],
)
def test_init_explains_a_bad_environment(variables, advice):
    command = [program("endless_collectives"), "barrier", "0"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=30)
    assert done.returncode == 1
    assert advice in done.stdout
