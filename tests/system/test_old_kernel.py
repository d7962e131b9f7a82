"""Jobs where the system calls of kernels after 4.18 are denied, pidfd's among them."""

import contextlib
import signal
from pathlib import Path

import pytest

from harness import program, wait_until
from harness.elastic import ElasticJob

A, B = "127.0.0.1", "127.0.0.2"


@pytest.fixture(params=["ENOSYS", "EPERM"])
def denied(request):
    return [str(program("old_kernel")), request.param]


def test_a_workers_status_is_the_jobs(roundel, denied):
    script = '[ "$RANK" != 1 ] || exit 42; exec sleep 600'
    result = roundel.start("-H", f"{A}:2,{B}:1", "sh", "-c", script, prefix=denied).wait()
    assert result.status == 42
    assert f"rank 1 on {A} exited with status 42" in result.verdict


def test_an_interrupt_stops_the_job(roundel, denied):
    job = roundel.start("-H", f"{A},{B}", "sh", "-c", "echo ready; exec sleep 600", prefix=denied)
    job.wait_for("ready", count=2)
    job.launcher.send_signal(signal.SIGINT)
    result = job.wait()
    assert result.status == 130
    assert "ranks 0-1 were stopped as a result" in result.verdict


def test_an_elastic_job_survives_kills_and_no_thread_is_left_of_them(roundel, denied):
    job = ElasticJob(roundel, "-np", 3, "--min-np", 1, hosts=f"{A}:1 {B}:2", prefix=denied)
    job.await_size(3)
    agent = job.agent(B)
    assert "Seccomp:\t2" in agent.pidfd.read("status")

    def waiting_threads():
        count = 0
        for thread in Path(f"/proc/{agent.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                count += (thread / "comm").read_text() == "roundel-wait\n"
        return count

    for _ in range(2):
        job.workers(B)[0].kill()
        job.await_size(3)
    wait_until(lambda: waiting_threads() == 2, "one waiting thread for each worker")
    job.agent(A).kill()
    job.list_hosts(f"{B}:2")
    job.await_size(2)
    job.finish(linger=5)


def test_standing_agents_run_a_job(roundel, daemons, denied):
    for host in (A, B):
        daemons.start(host, prefix=denied)
    result = roundel.start(*daemons.flags(), "sh", "-c", "echo $RANK", prefix=denied).wait()
    assert (result.status, result.lines(0), result.lines(1)) == (0, ["0"], ["1"])
