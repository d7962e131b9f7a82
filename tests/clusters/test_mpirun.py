"""Workers that the real mpirun of Open MPI or MPICH, or torchrun, has started form a job by themselves."""

import json
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest

from adopted import NUMPY_WORKER, TORCH_WORKER, check_training
from harness import ROUNDEL, Job, program, python, wait_until
from harness.elastic import WORKER, undisturbed
from harness.fixtures import cluster  # noqa: F401

OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "mpi_yield_when_idle", "1"]
MPICH = ["mpirun.mpich", "-genv", "MPI4PY_LIBMPI", "libmpi.so.12", "-genv", "LD_LIBRARY_PATH", "mpich"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
EITHER = pytest.mark.parametrize("mpirun", [OPEN_MPI, MPICH], ids=["open-mpi", "mpich"])


@pytest.fixture
def start(cluster, tmp_path, tmp_path_factory):  # noqa: F811
    """Starts a command on the cluster's head, or on one of its hosts."""
    jobs = []
    # mpi4py's wheel knows MPICH's library by another name than Debian's.
    (tmp_path / "mpich").mkdir()
    (tmp_path / "mpich" / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))

    def start(*words, host=None, **variables):
        command = [*(cluster.on_host(host, tmp_path) if host else []), *map(str, words)]
        env = {"HOME": str(cluster.home), **{name: str(value) for name, value in variables.items()}}
        logs = tmp_path_factory.mktemp("logs")
        jobs.append(Job(command, env, tmp_path, logs, None if host else cluster, {}))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


def succeed(job):
    result = job.wait(90, linger=5)
    assert result.status == 0, result
    return result


def worker_of(job, rank):
    def is_it(process):
        number = process.environment.get("OMPI_COMM_WORLD_RANK") or process.environment.get("PMI_RANK")
        return number == str(rank) and not process.name.startswith("roundel")

    return next(filter(is_it, job.processes()))


@EITHER
def test_one_host_trains_again_after_a_shutdown_and_refuses_a_workers_child(start, mpirun):
    result = succeed(start(*mpirun, "-np", 2, *NUMPY_WORKER, "twice"))
    check_training(result.stdout, ["head"] * 2)
    assert "roundel" not in result.stderr


@pytest.mark.parametrize(
    ("mpirun", "order"),
    [(OPEN_MPI, "mpi-first"), (OPEN_MPI, "init-first"), (MPICH, "mpi-first"), (MPICH, "left-to-init")],
)
def test_mpi4py_shares_a_job_of_several_hosts(start, mpirun, order):
    job = start(*mpirun, "-np", 3, "-host", "h1:2,h2:1", *NUMPY_WORKER, "beside_mpi", order)
    check_training(succeed(job).stdout, ["h1", "h1", "h2"])


@pytest.mark.parametrize(
    "mpirun", [[*OPEN_MPI, "--map-by", "node"], [*MPICH, "-ppn", 1]], ids=["open-mpi", "mpich"]
)
def test_ranks_that_alternate_between_hosts_keep_their_numbers(start, cluster, mpirun):  # noqa: F811
    result = succeed(start(*mpirun, "-np", 4, "-host", "h2,h1", *NUMPY_WORKER, "train"))
    reports = check_training(result.stdout, ["h2", "h1", "h2", "h1"])
    assert [report["place"][4:] for report in reports] == [[0, 2], [1, 2]] * 2
    assert "roundel" not in result.stderr
    assert not (cluster.home / ".config" / "roundel").exists()


def test_the_conformance_suite_passes_on_alternating_hosts(start):
    mpirun = [*OPEN_MPI, "--map-by", "node", "-np", 3, "-host", "h1,h2"]
    assert succeed(start(*mpirun, program("conformance"), "--abort")).stdout.count("All tests passed") == 3


def test_an_elastic_function_runs_and_resumes_from_its_checkpoint(start, tmp_path):
    mpirun = [*MPICH, "-np", 3, "-host", "h1:1,h2:2", program(WORKER)]
    for epochs in (2, 3):
        result = succeed(start(*mpirun, f"epochs={epochs}", ROUNDEL_CHECKPOINT_DIR="saved"))
        assert undisturbed(epochs) in result.stdout
    assert any((tmp_path / "saved").iterdir())


def test_a_communicator_with_only_some_ranks_is_refused(start):
    result = start(*MPICH, "-np", 2, *NUMPY_WORKER, "part_as_comm").wait(linger=5)
    assert result.status != 0
    assert re.search(r"has given to init has ranks \[\d\], but the job has all 2", result.stderr)


def test_two_jobs_on_one_host_share_memory_within_each_and_open_no_port(start, cluster, tmp_path):  # noqa: F811
    jobs = [start(*MPICH, "-np", size, *NUMPY_WORKER, "loop", host="h3") for size in (2, 3)]
    for job, size in zip(jobs, (2, 3), strict=True):
        job.wait_for("ready", count=size)
        assert "memfd:" in worker_of(job, 0).pidfd.read("maps")
    assert "roundel" not in cluster.run("h3", "ss -Htanp")
    (tmp_path / "go").touch()
    (tmp_path / "stop").touch()
    for job, size in zip(jobs, (2, 3), strict=True):
        check_training(succeed(job).stdout, ["h3"] * size)


def test_a_stall_is_reported_and_a_death_reaches_the_other_host(start, cluster):  # noqa: F811
    # The shell hides the death from mpirun, which would end the others itself.
    script = f"{shlex.join(NUMPY_WORKER)} loop; echo rank $OMPI_COMM_WORLD_RANK has status $?"
    flags = ["-x", "HOROVOD_STALL_CHECK_TIME_SECONDS=1", "--mca", "orte_allowed_exit_without_sync", 1]
    job = start(*OPEN_MPI, *flags, "-np", 2, "-host", "h1,h2", "sh", "-c", script)
    job.wait_for("for rank 1 on h2")
    wait_until(lambda: "numpy_worker.py" in cluster.run("h1", f"{ROUNDEL} status --stacks"), "the stacks")
    status = json.loads(cluster.run("h1", f"{ROUNDEL} status --json"))
    assert [(worker["rank"], worker["host"]) for worker in status["workers"]] == [(0, "h1"), (1, "h2")]
    rank_1 = [
        process for process in job.processes() if process.environment.get("OMPI_COMM_WORLD_RANK") == "1"
    ]
    next(process for process in rank_1 if process.name == "python").kill(signal.SIGKILL)
    result = job.wait(linger=5)
    assert "rank 0 has status 1" in result.stdout
    assert re.search(r"Error: .*rank 1 on h2 was killed", result.stderr), result


@EITHER
def test_mpirun_still_ends_a_job_with_a_failed_rank_and_nothing_is_left(start, mpirun):
    assert start(*mpirun, "-np", 2, "-host", "h1,h2", *NUMPY_WORKER, "crash").wait(30, linger=5).status != 0


@pytest.mark.parametrize(
    ("hosts", "awaited"), [("localhost:3", "rank 1 on head"), ("h1:2,h2:1", "local rank 1 on h1")]
)
def test_init_names_the_rank_that_never_calls_it(start, hosts, awaited):
    script = f'[ "$PMI_RANK" = 1 ] || {program("hello_c")}'
    job = start(*MPICH, "-np", 3, "-host", hosts, "sh", "-c", script, HOROVOD_START_TIMEOUT=2)
    result = job.wait(linger=5)
    assert result.status != 0
    assert f"init has waited 2 s for {awaited} to call it too" in result.stderr
    assert "sum" not in result.stdout


def test_the_launchers_flags_come_from_a_variable(start, tmp_path):
    mpirun = [*MPICH, "-np", 2, "-host", "h1,h2", program("hello_c")]
    succeed(start(*mpirun, ROUNDEL_OPTIONS="--result-file result.json --network-interfaces eth0"))
    assert json.loads((tmp_path / "result.json").read_text())["workers"] == 2
    for flags, error in [
        ("--min-np 1", "in ROUNDEL_OPTIONS"),
        ("--network-interfaces ib0", "nothing in --network"),
    ]:
        result = start(*mpirun, ROUNDEL_OPTIONS=flags).wait(linger=5)
        assert result.status != 0
        assert error in result.stderr


def test_without_pmix_the_hosts_need_the_masters_name_and_the_users_key(start, tmp_path):
    mpirun = [
        *OPEN_MPI,
        "-np",
        2,
        "-host",
        "h1,h2",
        "-x",
        f"HOME={tmp_path}",
        "-x",
        "ROUNDEL_PMIX_LIBRARY=none",
    ]
    result = start(*mpirun, program("hello_c")).wait(linger=5)
    assert result.status != 0
    assert "`-x MASTER_ADDR=HOST`" in result.stderr
    assert (
        succeed(start(*mpirun, "-x", "MASTER_ADDR=h1", program("hello_c"))).stdout.count("of 2: sum 3") == 2
    )
    assert (tmp_path / ".config" / "roundel" / "key").exists()


@EITHER
def test_programs_follow_each_other_on_one_host_also_below_a_wrapper(start, mpirun):
    wrapper = f"import subprocess\nfor _ in range(2): subprocess.run(['{program('hello_c')}'], check=True)"
    assert succeed(start(*mpirun, "-np", 2, *python(wrapper))).stdout.count("of 2: sum 3") == 4


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ([*NUMPY_WORKER, "reuse_pmi_fd"], "its connection in PMI_FD is closed"),
        (["-pmi-port", *NUMPY_WORKER, "train"], "with -pmi-port"),
        (["sh", "-c", '"$@" train && "$@" train', "-", *NUMPY_WORKER], "its own mpirun"),
    ],
)
def test_several_hosts_of_mpich_are_refused_without_its_pmi(start, words, error):
    result = start(*MPICH, "-np", 2, "-host", "h1,h2", *words).wait(30, linger=5)
    assert result.status != 0
    assert error in result.stderr


def test_a_rank_that_waits_at_its_exit_says_for_whom(start, tmp_path):
    job = start(*MPICH, "-np", 2, *NUMPY_WORKER, "linger", HOROVOD_STALL_CHECK_TIME_SECONDS=1)
    job.wait_for("the exit of rank 0 on head has waited 1 s for rank 1 to end too")
    (tmp_path / "stop").touch()
    succeed(job)


def test_a_torchrun_in_each_rank_is_a_job_of_its_own_and_says_so(start):
    torchrun = [*TORCHRUN, "--standalone", "--nproc-per-node", 2, "--no-python", program("hello_c")]
    assert "torchrun has been started 2 times (PMI_SIZE" in succeed(start(*MPICH, "-np", 2, *torchrun)).stderr


def test_each_process_runs_alone_if_it_is_meant_to(start):
    result = succeed(start(*MPICH, "-np", 2, program("hello_c"), ROUNDEL_ALONE=1))
    assert result.stdout.count("rank 0 of 1") == 2


def test_torchrun_trains_on_one_host_and_restarts(start, tmp_path):
    flags = ["--standalone", "--nproc-per-node", 2, "--max-restarts", 1]
    result = succeed(start(*TORCHRUN, *flags, TORCH_WORKER, "die", HOME=tmp_path))
    assert [report["attempt"] for report in check_training(result.stdout, ["head"] * 2)] == [1, 1]
    assert not (tmp_path / ".config" / "roundel").exists()


def test_torchrun_trains_on_two_hosts_with_the_users_key(start, tmp_path):
    flags = ["--nnodes", 2, "--master-addr", "h2"]
    jobs = [
        start(
            *TORCHRUN,
            *flags,
            "--node-rank",
            rank,
            "--nproc-per-node",
            2 - rank,
            TORCH_WORKER,
            host=host,
            HOME=tmp_path,
        )
        for rank, host in enumerate(["h2", "h1"])
    ]
    check_training("".join(succeed(job).stdout for job in jobs), ["h2", "h2", "h1"])
    assert (tmp_path / ".config" / "roundel" / "key").exists()
