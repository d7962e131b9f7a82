"""The worker library in real jobs: its conformance over SSH, and what it says when a peer goes."""

import signal
import subprocess

import pytest

from harness import program


def test_conformance_across_ssh_hosts(ssh):
    result = ssh.run("-np", 4, "-H", "h1:2,h2:1,h3:1", program("conformance"), "--abort", timeout=240)
    for rank in range(4):
        assert any("All tests passed" in line for line in result.lines(rank))


WITH_TENSORS = [
    "allreduce",
    "async",
    "shared",
    "adasum",
    "grouped",
    "reducescatter",
    "allgather",
    "alltoall",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "allgather_into",
    "alltoall_into",
    "bitwise",
    "send",
    "groups",
]


@pytest.mark.parametrize(
    ("operation", "size"),
    [
        *((name, 8 << 20) for name in WITH_TENSORS),
        ("allreduce", 16),
        ("any_source", 16),
        ("barrier", 0),
        ("join", 0),
        ("sets", 0),
    ],
)
@pytest.mark.parametrize(
    ("hosts", "victim", "its_host"),
    [
        ("localhost:4", 2, "localhost"),
        ("localhost:2,127.0.0.2:1,127.0.0.3:1", 0, "localhost"),
        ("localhost:1,127.0.0.2:2,127.0.0.3:1", 2, "127.0.0.2"),
    ],
)
def test_every_survivor_names_the_rank_that_was_killed(roundel, operation, size, hosts, victim, its_host):
    job = roundel.start("-np", 4, "-H", hosts, program("endless_collectives"), operation, size)
    job.wait_for("ready", count=4)
    job.worker(victim).kill()
    result = job.wait()
    assert result.status == 128 + signal.SIGKILL
    for rank in set(range(4)) - {victim}:
        assert result.lines(rank)[-1].endswith(f" failed: rank {victim} on {its_host} was killed by SIGKILL")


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
        assert "lost its connection to" in error
        assert "rank 0 on h1" in error
        assert "rank 1 on h2" in error


def test_init_fails_when_a_rank_ends_without_joining(roundel):
    command = f'[ "$RANK" = 1 ] || exec {program("endless_collectives")} barrier 0'
    result = roundel.run("-np", 2, "sh", "-c", command, status=None)
    assert result.status != 0
    assert "cannot join the job" in result.lines(0)[-1]
    assert "rank 1" in result.lines(0)[-1]


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"ROUNDEL_AGENT": "roundel-test-of-an-ended-job"}, "set ROUNDEL_ALONE=1"),
        (
            {"HOROVOD_FUSION_THRESHOLD": "64MB"},
            "HOROVOD_FUSION_THRESHOLD is '64MB'; set it to a whole number",
        ),
        ({"ROUNDEL_WAIT_POLICY": "sleep"}, "ROUNDEL_WAIT_POLICY is 'sleep'; set it to adaptive or passive"),
    ],
)
def test_init_explains_a_bad_environment(variables, advice):
    command = [program("endless_collectives"), "barrier", "0"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=30)
    assert done.returncode == 1
    assert advice in done.stdout


def test_processes_that_cannot_find_each_other_are_shown_the_command_to_use():
    worker = program("endless_collectives")
    variables = {"JSM_NAMESPACE_SIZE": "2"}
    done = subprocess.run([worker, "it's", "0"], env=variables, capture_output=True, text=True, timeout=30)
    assert done.returncode != 0
    assert "one of 2 started by jsrun" in done.stdout
    assert f"roundel run -np 2 {worker} 'it'\\''s' 0\n" in done.stdout


@pytest.mark.parametrize(
    ("variables", "runs"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}, False),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "ROUNDEL_ALONE": "1"}, True),
        ({"SLURM_NTASKS": "4"}, True),
        ({"OMPI_COMM_WORLD_SIZE": "1"}, True),
        ({"HOROVOD_SIZE": "2"}, False),
        ({"WORLD_SIZE": "8"}, False),
    ],
)
def test_a_process_runs_alone_only_if_it_is_meant_to(variables, runs):
    done = subprocess.run([program("hello_c")], env=variables, capture_output=True, text=True, timeout=30)
    assert ("rank 0 of 1" in done.stdout) == runs
    assert ("roundel run -np" in done.stderr) != runs


@pytest.mark.alone
@pytest.mark.parametrize("hosts", ["localhost:2", "localhost:1,127.0.0.2:1"])
def test_a_tensor_of_more_than_2_to_the_31_elements(roundel, hosts):
    result = roundel.run("-np", 2, "-H", hosts, program("huge_tensor"), timeout=240)
    assert result.lines(0) == result.lines(1) == [f"{2**31 + 1001} elements, 0 wrong"]


def test_without_join_the_error_names_the_rank_that_ran_out_of_batches(roundel):
    result = roundel.run("-np", 3, "-H", "localhost:1,127.0.0.2:2", program("uneven_batches"), status=1)
    assert result.lines(0) == ["finished 5 batches"]
    for rank in (1, 2):
        assert result.lines(rank)[0].startswith("allgather 'indices' failed: rank 0 on localhost")
        assert "call join" in result.lines(rank)[0]
