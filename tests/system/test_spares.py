"""--spares: warm workers that take over a lost rank."""

import json
import re
import signal
import socket
import urllib.request

import pytest

from harness import wait_until
from harness.elastic import ElasticJob
from harness.kept_ranks import PartitionedJob

A, B, C = "127.0.0.1", "127.0.0.2", "127.0.0.3"


def test_a_job_with_horovods_state_never_shrinks_and_the_pool_refills(roundel):
    job = ElasticJob(roundel, "--min-np", 1, "--spares", 1, "-H", f"{A}:2,{B}:1,{C}:1", settings="pair=1")
    for turn, host in enumerate([A, B, C], 1):
        job.job.wait_for("1 spare is ready", count=turn)
        job.await_size(3)
        job.workers(host)[0].kill()
    job.job.wait_for("1 spare is ready", count=4)
    result = job.finish()
    assert re.findall(r"took over as rank \d; going on with (\d) workers", result.verdict) == ["3"] * 3
    assert result.verdict.count("going on with") == 3
    assert set(re.findall(r"planned as rank \d of (\d)", result.stdout)) == {"3"}
    assert result.stdout.count("dismissed") == 1


def test_a_lost_host_goes_to_one_host_of_spares_and_status_and_metrics_show_them(roundel):
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        hosts = f"{A}:2,{B}:2,{C}:1,127.0.0.4:2"
        job = PartitionedJob(roundel, "-np", 4, "--spares", 3, "-H", hosts, "--metrics-port", port)
        job.job.wait_for("3 spares are ready")
    job.await_steps()
    status = job.status()
    assert [worker["state"] for worker in status["workers"] if worker["spare"]] == ["spare"] * 3
    assert (status["size"], status["generation"]) == (4, 1)
    assert "4 workers and 3 spares" in job.ask(subcommand="status").stdout

    def metrics():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=20) as page:
            return page.read().decode()

    wait_until(lambda: "\nroundel_spares 3\n" in metrics(), metrics)
    job.job.agent(0).kill()
    job.job.wait_for("2 spares took over; going on with 4 workers")
    assert job.places()[:4] == ["127.0.0.4/0", "127.0.0.4/1", f"{B}/0", f"{B}/1"]
    job.finish()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_spare_that_dies_or_freezes_is_replaced_and_the_members_notice_nothing(roundel, number):
    job = PartitionedJob(roundel, "-np", 2, "--spares", 1, "--host-timeout", 2)
    job.job.wait_for("1 spare is ready")
    job.signal(2, number=number)
    job.job.wait_for("1 spare is ready", count=2)
    assert job.status()["generation"] == 1
    assert "the spare in slot 2 on localhost was killed by SIGKILL" in job.finish().verdict


def test_a_spare_that_is_still_starting_neither_delays_the_end_nor_alters_the_verdict(roundel):
    slow = '[ "$ROUNDEL_ROLE" = newcomer ] && trap "" TERM && echo importing && exec sleep 999'
    flags = "-np", 2, "--spares", 1, "--grace-period", 999, "--result-file", "result"
    job = PartitionedJob(roundel, *flags, wrapper=slow)
    job.job.wait_for("importing")
    assert job.finish().verdict == ""
    assert json.loads((roundel.directory / "result").read_text())["workers"] == 2


def test_a_spare_does_not_get_the_signal_on_which_the_program_saves(roundel):
    program = 'trap "echo saving; exit" TERM; echo begun; while :; do sleep 0.02; done'
    job = roundel.start("-np", 2, "--spares", 1, "sh", "-c", program)
    job.wait_for("begun", count=3)
    job.launcher.terminate()
    result = job.wait()
    assert [result.lines(tag) for tag in range(3)] == [["begun", "saving"]] * 2 + [["begun"]]


def test_a_spare_takes_no_threads_from_the_members(roundel):
    command = "sh", "-c", "echo $OMP_NUM_THREADS"
    assert roundel.run("-np", 1, "--spares", 1, *command).lines(0) == roundel.run("-np", 1, *command).lines(0)


def test_a_spare_that_comes_first_does_not_crowd_out_a_member(roundel):
    late = '[ "$ROUNDEL_TAG" = 1 ] && echo late && until [ -e go ]; do sleep 0.02; done'
    job = PartitionedJob(roundel, "--min-np", 1, "--spares", 1, "-H", f"{A}:3", wrapper=late)
    job.job.wait_for("late")
    wait_until(
        lambda: [each["state"] for each in job.status()["workers"]][::2] == ["joining", "spare"], "both"
    )
    (roundel.directory / "go").touch()
    job.job.wait_for("1 spare is ready")
    assert job.places() == [f"{A}/0", f"{A}/1", f"{A}/2"]
    assert job.finish().lines(2) == ["dismissed"]


def test_a_dry_run_shows_where_the_spares_go(roundel):
    (roundel.directory / "settings").write_text("elastic:\n  spares: 2\n")
    result = roundel.run("-np", 3, "--config-file", "settings", "-H", f"{A}:2,{B}:2,{C}:1", "--dry-run")
    assert result.stdout.startswith("3 workers on 2 hosts")
    assert f"Spares: 1 on {C}, 1 on {B}\n" in result.stdout


def test_spares_that_cannot_work_are_an_error_or_a_warning(roundel):
    result = roundel.run("-np", 4, "--spares", 1, "-H", f"{A}:4", "true", status=2)
    assert "needs 5 workers to start, 1 of them for --spares, but its hosts have slots for 4" in result.stderr
    result = roundel.run("-np", "auto", "--spares", 1, "true", status=2)
    assert "needs 2 workers to start, 1 of them for --spares, but its hosts have slots for 1" in result.stderr
    result = roundel.run("-np", 1, "--spares", 1, "--max-restarts", 1, "true", status=2)
    assert "exclude each other" in result.stderr
    assert "--spares has had no effect" in roundel.run("-np", 1, "--spares", 1, "true").verdict
