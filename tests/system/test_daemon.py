"""Standing agents: their key, their slots, and what strangers get."""

import contextlib
import os
import re
import resource
import shlex
import signal
import socket
import ssl
import stat
import subprocess

import pytest

from harness import ROOT, program, wait_until
from harness.elastic import WORKER, ElasticJob, undisturbed
from harness.gpus import Gpus

A, B, C = "127.0.0.1", "127.0.0.2", "127.0.0.3"
HOLD = ("sh", "-c", 'echo "up $CUDA_VISIBLE_DEVICES"; exec sleep 600')


def test_keygen_makes_a_private_file_and_overwrites_none(roundel, daemons):
    before = daemons.key.read_bytes()
    assert stat.S_IMODE(daemons.key.stat().st_mode) == 0o600
    assert "exists" in roundel.run(daemons.key, subcommand="keygen", status=125).stderr
    assert daemons.key.read_bytes() == before


def test_any_key_of_the_documented_format_serves_also_after_an_editor_has_saved_it(roundel, daemons):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout - -subj /CN=roundel"
    pem = subprocess.run(make.split(), capture_output=True, text=True, check=True, timeout=30).stdout
    daemons.key.write_text(pem, encoding="utf-8-sig", newline="\r\n")
    daemons.start(A)
    assert roundel.run(*daemons.flags(), "echo", "in").lines(0) == ["in"]


def test_without_a_whole_key_it_refuses_to_listen(roundel, daemons, tmp_path):
    def complaint(*flags):
        return roundel.run("--listen", f"{A}:0", *flags, subcommand="agent", status=2).stderr

    roundel.run("other", subcommand="keygen")
    certificate, marker, private = daemons.key.read_text().partition("-----BEGIN PRIVATE")
    (tmp_path / "half").write_text(certificate)
    (tmp_path / "mixed").write_text((tmp_path / "other").read_text().partition(marker)[0] + marker + private)
    assert "--listen needs --key FILE" in complaint()
    assert "No such file" in complaint("--key", "missing")
    assert "holds no private key" in complaint("--key", "half")
    assert "two different keys" in complaint("--key", "mixed")


def test_a_job_runs_with_no_ssh_and_the_agents_serve_the_next(roundel, daemons):
    for host in (A, B):
        daemons.start(host)
    # A proxy for the web must not be used.
    env = {"PATH": "/nowhere", "https_proxy": f"http://{A}:1", "no_proxy": ""}
    result = roundel.run(*daemons.flags(2), program(WORKER), "epochs=2", env=env)
    assert result.lines(0)[-1] == undisturbed(2)
    failed = roundel.run(
        *daemons.flags(2), "sh", "-c", "[ $RANK != 3 ] || exit 42; exec sleep 600", status=42
    )
    assert f"rank 3 on {B} exited with status 42" in failed.verdict
    assert roundel.run(*daemons.flags(), subcommand="doctor").stdout.count(" ok ") >= 2
    for daemon in daemons.by_host.values():
        assert len(daemon.job.processes()) == 1
        daemon.job.launcher.terminate()
        assert daemon.job.wait().status == 0


def test_jobs_run_side_by_side_and_one_more_is_told_who_has_the_slots(roundel, daemons):
    daemons.start(A, "--slots", 3)
    first = roundel.start(*daemons.flags(2), "--job-name", "first", *HOLD)
    second = roundel.start(*daemons.flags(1), "--job-name", "second", *HOLD)
    first.wait_for("up", count=2)
    second.wait_for("up")
    refused = roundel.run(*daemons.flags(1), "true", status=125).verdict
    assert f"needs 1 slot on {A}, but 3 of its 3 are taken" in refused
    assert "2 by first" in refused

    first.launcher.terminate()
    assert first.wait().status == 128 + signal.SIGTERM
    roundel.run(*daemons.flags(2), "true")
    assert second.worker(0)
    second.launcher.terminate()
    second.wait()
    assert "which has 3; ask for fewer" in roundel.run(*daemons.flags(4), "true", status=125).verdict


def test_jobs_side_by_side_get_different_gpus(roundel, daemons, tmp_path):
    gpus = Gpus(tmp_path)
    gpus.give(Gpus.here, 4)
    daemons.start(A, env=gpus.env, prefix=Gpus.show_all)
    uuids = [Gpus.uuid(Gpus.here, 0x1A + index) for index in range(4)]
    first = roundel.start(*daemons.flags(1), *HOLD)
    first.wait_for(f"up {uuids[0]}\n")
    rest = roundel.run(*daemons.flags(None), "sh", "-c", "echo $WORLD_SIZE $CUDA_VISIBLE_DEVICES")
    assert rest.lines(2) == [f"3 {','.join(uuids[1:])}"]


def test_the_launcher_may_start_first_and_says_whom_it_awaits(roundel, daemons):
    late = daemons.start(B)
    late.job.launcher.terminate()
    late.job.wait()
    job = roundel.start(*daemons.flags(), "echo", "in")
    job.wait_for(f"waiting for {B} (nothing listens there)")
    daemons.start(B, port=late.port)
    assert job.wait().lines(0) == ["in"]


def test_a_port_that_is_taken_is_an_error(roundel, daemons):
    address = daemons.start(A).address
    second = roundel.run("--listen", address, "--key", daemons.key, subcommand="agent", status=125)
    assert f"cannot listen on {address}" in second.stderr


def descriptors_of(job):
    return len(os.listdir(f"/proc/{job.launcher.pid}/fd"))


def test_an_agent_that_ran_out_of_descriptors_keeps_its_job_and_serves_again(roundel, daemons):
    limit = 128
    daemon = daemons.start(A, "--slots", 2, prefix=["prlimit", f"--nofile={limit // 2}:{limit}"])
    job = ElasticJob(roundel, *daemons.flags(), "--min-np", 1)
    job.await_size(1)
    assert re.search(r"open files +64 +128", job.workers()[0].pidfd.read("limits"))
    before = descriptors_of(daemon.job)
    with contextlib.ExitStack() as idlers:
        # Idle clients alone do not get that many.
        resource.prlimit(daemon.job.launcher.pid, resource.RLIMIT_NOFILE, (before + 4, limit))
        idlers.callback(resource.prlimit, daemon.job.launcher.pid, resource.RLIMIT_NOFILE, (limit, limit))
        for _ in range(16):
            idlers.enter_context(socket.create_connection((A, daemon.port), 20))
        wait_until(lambda: descriptors_of(daemon.job) >= before + 4, "the agent to run out")
        assert job.size_now() == 1
    wait_until(lambda: descriptors_of(daemon.job) <= before, "the agent to close the connections")
    assert (
        "is serving"
        in roundel.run("--check", daemon.address, "--key", daemons.key, subcommand="agent").stdout
    )
    assert roundel.run(*daemons.flags(), "echo", "in").lines(0) == ["in"]
    assert job.finish().verdict == ""


@pytest.mark.parametrize("host", ["localhost", "[::1]"])
def test_an_agent_listens_on_a_name_or_on_ipv6(ssh, daemons, host):
    port = 7200
    agent = ssh.start("--listen", f"{host}:{port}", "--key", daemons.key, subcommand="agent")
    agent.wait_for(f"listening on {host}:{port}")
    assert (
        "is serving" in ssh.run("--check", f"{host}:{port}", "--key", daemons.key, subcommand="agent").stdout
    )


def test_a_port_that_the_kernel_chose_is_free_again_although_a_connection_lingers(roundel, daemons):
    first = daemons.start(B)
    with socket.create_connection((B, first.port)):
        roundel.run("--check", first.address, "--key", daemons.key, subcommand="agent")
        first.job.launcher.kill()
        first.job.wait(linger=5)
        assert daemons.start(B, port=first.port).port == first.port


def test_an_address_of_another_host_is_an_error(ssh, cluster, daemons):
    result = ssh.run("--listen", "h2", "--key", daemons.key, subcommand="agent", status=125)
    assert "cannot listen on h2:7117: Cannot assign requested address; check that" in result.stderr


def exchange(connection, message):
    """What comes back until the other end hangs up."""
    received = b""
    with contextlib.suppress(ConnectionError, ssl.SSLError), connection:
        connection.sendall(message)
        while chunk := connection.recv(4096):
            received += chunk
    return received


def test_strangers_are_refused_and_the_job_is_unaffected(roundel, daemons, tmp_path):
    daemon = daemons.start(A)
    daemons.start(B)
    job = ElasticJob(roundel, *daemons.flags(), "--min-np", 2)
    job.await_size(2)
    roundel.run("other", subcommand="keygen")
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    for message in (preface, os.urandom(100_000)):
        assert len(exchange(socket.create_connection((A, daemon.port), 20), message)) <= 7  # A TLS alert.
    for key in (None, tmp_path / "other"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        if key:
            context.load_cert_chain(key)
        assert exchange(context.wrap_socket(socket.create_connection((A, daemon.port), 20)), preface) == b""

    flags = ("--agents", "--key", "other", "--agent-port", daemon.port, "-H", f"{A}:1")
    assert "it has another key" in roundel.run(*flags, "touch", "intruded", status=125).verdict
    assert (
        "another key"
        in roundel.run("--check", daemon.address, "--key", "other", subcommand="agent", status=1).stderr
    )
    assert (
        "is serving"
        in roundel.run("--check", daemon.address, "--key", daemons.key, subcommand="agent").stdout
    )
    assert not (tmp_path / "intruded").exists()
    assert job.finish().verdict == ""
    assert len(job.generations()) == 1


@pytest.mark.parametrize("victim", ["launcher", "agent"])
def test_a_static_job_leaves_nothing_when_either_end_is_killed(roundel, daemons, victim):
    daemon = daemons.start(A)
    job = roundel.start(*daemons.flags(2), "sh", "-c", "setsid sleep 600 & echo up; wait")
    job.wait_for("up", count=2)
    (job if victim == "launcher" else daemon.job).launcher.kill()
    assert job.wait(linger=10).status == (-signal.SIGKILL if victim == "launcher" else 125)
    wait_until(lambda: len(daemon.job.processes()) == (victim == "launcher"), "the job's agent to end")


def test_sigterm_drains_the_agents_elastic_job_and_a_restarted_agent_is_usable(roundel, daemons):
    daemons.start(A)
    leaving = daemons.start(B)
    job = ElasticJob(roundel, *daemons.flags(), "--min-np", 1)
    job.await_size(2)
    leaving.job.launcher.terminate()
    job.await_size(1)
    assert leaving.job.wait().status == 0
    assert ", 0 steps lost" in job.finish().verdict
    daemons.start(B, port=leaving.port)
    roundel.run(*daemons.flags(), "true")


def test_a_host_whose_agent_was_killed_rejoins(roundel, daemons):
    daemons.start(A)
    lost = daemons.start(B)
    job = ElasticJob(roundel, *daemons.flags(), "--min-np", 1)
    job.await_size(2)
    lost.job.launcher.kill()
    job.await_size(1)
    daemons.start(B, port=lost.port)
    job.await_size(2)
    job.finish()


def test_the_systemd_units_command_serves_other_hosts(ssh, roundel, cluster, daemons, tmp_path):
    unit = (ROOT / "deploy" / "roundel-agent.service").read_text()
    line = unit.partition("\nExecStart=")[2].partition("\n")[0]
    _, subcommand, *flags = shlex.split(line.replace("/etc/roundel/key", str(daemons.key)))
    for host in ("h1", "h2"):
        agent = roundel.start(*flags, subcommand=subcommand, prefix=cluster.on_host(host, tmp_path))
        agent.wait_for("listening on [::]:7117")
    with cluster.firewall("h1", "tcp dport 22 reject"):
        job = ssh.start("--agents", "--key", daemons.key, "-H", "h1:2,h2:1", program(WORKER), "epochs=1")
        assert job.launcher.wait(60) == 0, job.output()
    assert job.output().lines(0)[-1] == undisturbed(1)
