"""`roundel status`, `roundel drain` and the metrics."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import program, python, wait_until
from harness.elastic import ElasticJob
from harness.needs import need_root

THREE = ("-H", "localhost:1,127.0.0.2:1,127.0.0.3:1")


def ask(launcher, job, subcommand, *words, status=0):
    return launcher.run("--job", job.launcher.pid, *words, subcommand=subcommand, status=status)


def status_of(launcher, job):
    return json.loads(ask(launcher, job, "status", "--json").stdout)


def test_status_shows_who_waits_and_names_the_slowest_rank(roundel):
    job = ElasticJob(roundel, *THREE, settings="step_us=$((RANK == 1 ? 100000 : 0))")
    job.await_size(3)
    status = wait_until(lambda: (now := status_of(roundel, job.job))["commit"] >= 10 and now, "ten steps")
    assert [worker["host"] for worker in status["workers"]] == ["localhost", "127.0.0.2", "127.0.0.3"]
    assert [worker["waiting_share"] > 0.5 for worker in status["workers"]] == [True, False, True]
    assert (status["slowest_rank"], status["size"], status["elastic"]) == (1, 3, False)
    table = ask(roundel, job.job, "status").stdout
    assert re.search(r"(?m)^1 +127.0.0.2 +0 +\d+ +running +\d+% +allreduce '", table)
    assert "Slowest: rank 1 on 127.0.0.2" in table
    assert [worker["pid"] for worker in status["workers"]] == [job.job.worker(rank).pid for rank in range(3)]
    assert 0 < status["steps_per_second"] <= 10
    assert re.search(r"commit \d+, [\d.]+ s", table)
    assert job.finish().verdict == ""


def test_status_shows_a_wait_and_a_frozen_rank_and_keeps_names_as_text(roundel):
    name = 'a "name"\n\x1b[31m'
    job = roundel.start("-np", 3, program("stalling"), name, "idle", "idle")
    job.wait_for("ready", count=3)
    wait_until(lambda: status_of(roundel, job)["workers"][0]["state"] == "waiting", "rank 0 to wait")
    job.worker(2).kill(signal.SIGSTOP)
    status = status_of(roundel, job)
    assert [worker["state"] for worker in status["workers"]] == ["waiting", "running", "not answering"]
    assert status["workers"][0]["waits_for"].startswith('allreduce \'a "name"')
    assert status["workers"][1]["last_operation"] == "barrier 'warm-up'"
    assert status["slowest_rank"] == 2
    assert "\x1b" not in ask(roundel, job, "status").stdout


def test_status_finds_the_one_job_and_asks_which_of_two(ssh):
    assert "no job has its launcher here" in ssh.run(subcommand="status", status=1).stderr
    hold = ("-np", 2, "sh", "-c", "echo up; exec sleep 600")
    first = ssh.start(*hold)
    first.wait_for("up", count=2)
    assert re.search(r"(?m)^1 +localhost +1 +\d+ +running +- +-$", ssh.run(subcommand="status").stdout)
    second = ssh.start(*hold)
    second.wait_for("up")
    complaint = ssh.run(subcommand="status", status=1).stderr
    assert all(str(job.launcher.pid) in complaint for job in (first, second))


def test_watch_repeats_until_the_job_ends_and_shows_its_events(roundel):
    job = ElasticJob(roundel, *THREE, "--min-np", 1)
    job.await_size(3)
    watch = roundel.start("--job", job.job.launcher.pid, "--watch", "--json", subcommand="status")
    job.workers("127.0.0.2")[0].kill()
    watch.wait_for("rank 1 on 127.0.0.2 was killed by SIGKILL", count=2)
    job.finish()
    result = watch.wait()
    assert result.status == 0
    assert all(json.loads(line)["version"] == 1 for line in result.stdout.splitlines())


def test_drain_takes_a_host_out_with_no_step_lost_until_it_is_listed_anew(roundel):
    job = ElasticJob(roundel, "--min-np", 2, "-np", 3, hosts="localhost:1 127.0.0.2:1 127.0.0.3:1")
    job.await_size(3)
    assert ask(roundel, job.job, "drain", "localhost").stdout == "localhost has left the job\n"
    assert not job.workers("localhost")
    job.await_size(2)
    assert (
        "have 1 of the 2 slots that --min-np" in ask(roundel, job.job, "drain", "127.0.0.2", status=1).stderr
    )
    assert "no host 'gpu9'" in ask(roundel, job.job, "drain", "gpu9", status=1).stderr

    job.list_hosts("127.0.0.2:1 127.0.0.3:1 127.0.0.4:1")
    job.await_size(3)
    job.list_hosts("localhost:1 127.0.0.2:1 127.0.0.3:1 127.0.0.4:1")
    job.await_size(4)
    assert re.search(
        r"localhost was asked to drain; going on with 2 workers.*, 0 steps lost", job.finish().verdict
    )


def test_a_static_job_is_not_drained(roundel):
    job = ElasticJob(roundel, *THREE)
    job.await_size(3)
    assert "the job is static" in ask(roundel, job.job, "drain", "localhost", status=1).stderr
    job.finish()


def socket_name_of(job):
    (name,) = set(
        re.findall(rf"@(roundel-job/\d+/{job.launcher.pid}/\w+)", Path("/proc/net/unix").read_text())
    )
    return name


def test_malformed_queries_harm_nothing(roundel):
    job = ElasticJob(roundel, "-np", 2)
    job.await_size(2)
    for query, answer in ((b"", b"does not know"), (b"\xff" * 9, b"does not know"), (b"x" * 16385, b"")):
        with socket.socket(socket.AF_UNIX) as visitor:
            visitor.settimeout(20)
            visitor.connect("\0" + socket_name_of(job.job))
            visitor.sendall(query)
            if answer:
                visitor.shutdown(socket.SHUT_WR)
            assert (answer in visitor.recv(4096)) if answer else visitor.recv(4096) == b""
    assert job.finish().verdict == ""


def test_another_user_is_turned_away_unheard(roundel):
    need_root("become another user")
    job = ElasticJob(roundel, *THREE, "--min-np", 1)
    job.await_size(3)
    visitor = f"""
        import os, socket
        def drain(user):
            os.seteuid(user)
            with socket.socket(socket.AF_UNIX) as client:
                client.connect("\\0{socket_name_of(job.job)}")
                os.seteuid(0)
                try:
                    client.sendall(b"\\x08\\x03\\x12\\x09localhost")
                    client.shutdown(socket.SHUT_WR)
                    return client.recv(4096)
                except OSError:
                    return b""
        print(drain(int(input())))
    """

    def drain_as(user):
        return subprocess.run(
            python(visitor), input=f"{user}\n", capture_output=True, text=True, timeout=30
        ).stdout

    assert drain_as(65534) == "b''\n"
    assert job.size_now() == 3
    assert "has left the job" in drain_as(0)
    job.finish()


def scrape(port, path="/metrics"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
        assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        families = list(text_string_to_metric_families(response.read().decode()))
    assert {family.type for family in families} == {"gauge", "counter", "histogram"}
    return {
        each.name + each.labels.get("le", ""): each.value for family in families for each in family.samples
    }


def test_metrics_follow_the_job(roundel):
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))  # Bound so, it is ours, and yet a listener may share it.
        port = holder.getsockname()[1]
        job = ElasticJob(roundel, *THREE, "--min-np", 1, "--metrics-port", port)
        job.await_size(3)
    before = wait_until(lambda: (now := scrape(port))["roundel_commits_total"] > 0 and now, "a commit")
    assert (before["roundel_workers"], before["roundel_hosts"], before["roundel_generation"]) == (3, 3, 1)
    assert before["roundel_recoveries_total"] == 0
    # Each step, each rank brings 1,004 counts and a vote of 3 numbers.
    assert before["roundel_collective_bytes_total"] / before["roundel_commits_total"] >= 1007 * 8

    assert (
        "cannot serve metrics on" in roundel.run("-np", 1, "--metrics-port", port, "true", status=125).stderr
    )
    with socket.create_connection(("127.0.0.1", port), 20) as stranger:
        stranger.sendall(os.urandom(1000))
    with contextlib.ExitStack() as idlers:
        for _ in range(200):
            idlers.enter_context(socket.create_connection(("127.0.0.1", port), 20))
        assert scrape(port)["roundel_workers"] == 3
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape(port, "/")
    job.workers()[0].kill()
    after = wait_until(lambda: (now := scrape(port))["roundel_generation"] == 3 and now, "the replacement")
    assert after["roundel_recoveries_total"] == after["roundel_recovery_seconds_count"] == 1
    (milliseconds,) = re.findall(r"SIGKILL; going on.* after (\d+) ms", job.finish().verdict)
    assert after["roundel_recovery_seconds_sum"] == pytest.approx(int(milliseconds) / 1000)
    buckets = {float(name.split("bucket")[1]): count for name, count in after.items() if "bucket" in name}
    limits = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, float("inf"))
    assert buckets == {limit: int(milliseconds) / 1000 <= limit for limit in limits}
    assert after["roundel_collective_bytes_total"] >= before["roundel_collective_bytes_total"]
