"""Reaching hosts over SSH, and what the workers find there."""

import os
import re
import shutil
import signal
from pathlib import Path

from harness import ROUNDEL
from harness.needs import need_root

SLEEPS = ["sh", "-c", "echo ready; exec sleep 600"]


def test_workers_run_on_their_hosts_through_one_login_each(ssh, cluster):
    logins = ssh.directory / "logins"
    with cluster.home_file(".bashrc", f"hostname >> '{logins}'"):
        result = ssh.run("-H", "h2:2,localhost:1,h1:1,h3:1", "hostname")
    assert [result.lines(rank)[0] for rank in range(5)] == ["h2", "h2", "head", "h1", "h3"]
    assert sorted(logins.read_text().split()) == ["h1", "h2", "h3"]


def test_the_launchers_own_name_needs_no_login(ssh):
    assert ssh.run("-H", "head:1", "hostname").lines(0) == ["head"]


def test_login_noise_is_skipped(ssh, cluster):
    noise = r"seq 9999; echo warning >&2; printf '\033[31mwelcome \002roundel agent'"
    with cluster.home_file(".bashrc", noise):
        result = ssh.run("-H", "h1", "echo", "hello")
    assert (result.stdout, result.stderr) == ("[0]<stdout>:hello\n", "")


def test_login_noise_is_shown_when_the_login_fails(ssh, cluster):
    with cluster.home_file(".bashrc", r"seq 9999; printf '\033[31mclosed for maintenance'; exit 3"):
        verdict = ssh.run("-H", "h1", "true", status=125).verdict
    assert "the agent on h1 did not start: ssh exited with status 3\n" in verdict
    assert verdict.endswith("  h1 | 9999\n  h1 | closed for maintenance\n")


def test_variables_of_the_launchers_machine_stay_behind(ssh):
    env = {"CUDA_VISIBLE_DEVICES": "3", "SSH_AUTH_SOCK": "agent", "LEARNING_RATE": "0.1"}
    script = "echo $CUDA_VISIBLE_DEVICES/$SSH_AUTH_SOCK/$LEARNING_RATE"
    result = ssh.run("-H", "localhost,h1", "sh", "-c", script, env=env)
    assert (result.lines(0), result.lines(1)) == (["3/agent/0.1"], ["//0.1"])


def test_an_identity_file_is_passed_to_ssh(ssh, cluster):
    address = cluster.address("h2")  # The SSH configuration has a key for the names only.
    verdict = ssh.run("-H", address, "true", status=125).verdict
    assert f"cannot log in to {address}" in verdict
    assert "Permission denied" in verdict
    assert ssh.run("-i", cluster.identity, "-H", address, "hostname").lines(0) == ["h2"]


def test_a_closed_port_fails_the_job_before_any_worker_starts(ssh):
    verdict = ssh.run("-p", 2222, "-H", "localhost,h1", "touch", "started", status=125).verdict
    assert "h1 | ssh: connect to host h1 port 2222: Connection refused" in verdict
    assert not (ssh.directory / "started").exists()


def test_a_host_that_never_answers_is_given_up(ssh, cluster):
    with cluster.firewall("h2", "tcp dport 22 drop"):
        result = ssh.run("--start-timeout", 2, "-H", "h1,h2", "true", status=125, timeout=6)
    assert "no agent answered on h2 within 2 s" in result.verdict


def test_an_interrupt_ends_a_login_that_hangs(ssh, cluster):
    with cluster.firewall("h2", "tcp dport 22 drop"):
        job = ssh.start("--verbose", "-H", "h1,h2", "true")
        job.wait_for("reached the agent on h1")
        job.launcher.send_signal(signal.SIGINT)
        assert job.wait(timeout=3).status == 130


def test_a_missing_ssh_client_is_explained(ssh):
    job = ssh.start("-H", "localhost,h1", "/bin/true", prefix=["env", "PATH=/nowhere"])
    result = job.wait()
    assert result.status == 125
    assert "h1 is a remote host, but there is no ssh in PATH" in result.stderr


def test_a_host_without_roundel_is_explained(ssh, cluster):
    with cluster.hidden("h2", ROUNDEL.parent):
        verdict = ssh.run("-H", "h1,h2", "true", status=125).verdict
    assert f"cannot run {ROUNDEL} on h2; install Roundel at that path" in verdict


def make_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_an_active_environment_is_used_on_every_host_or_the_job_does_not_start(ssh, cluster):
    venv = ssh.directory / "venv"
    # The system has a program of this name too, as it has a python3.
    make_program(venv / "bin" / "uname", "echo from the venv; touch started")
    env = {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
    with cluster.hidden("h2", venv):
        verdict = ssh.run("-H", "localhost,h1,h2", "uname", env=env, status=125).verdict
    assert f"command 'uname' is {venv}/bin/uname here, but h2 has /" in verdict
    assert f"in PATH={env['PATH']};" in verdict
    assert not (ssh.directory / "started").exists()
    assert ssh.run("-H", "localhost,h2", "uname", env=env).lines(1) == ["from the venv"]


def test_remote_path_finds_roundel_and_the_command_in_another_layout(ssh, cluster):
    folder = cluster.home / "it's $(elsewhere)"
    make_program(folder / "uname", "echo from elsewhere")
    shutil.copy(ROUNDEL, folder)
    try:
        with cluster.hidden("h1", ROUNDEL.parent):
            result = ssh.run("--remote-path", f"/nowhere:~/{folder.name}", "-H", "localhost,h1", "uname")
    finally:
        shutil.rmtree(folder)
    assert (result.lines(0), result.lines(1)) == (["Linux"], ["from elsewhere"])


def test_a_stale_script_in_the_remote_home_never_runs(ssh, cluster):
    directory = ssh.directory / "my project"
    make_program(directory / "train.sh", "echo fresh")
    with cluster.home_file("train.sh", "echo stale"):
        assert ssh.run("-H", "h1", "sh", "train.sh", cwd=directory).lines(0) == ["fresh"]
        with cluster.hidden("h1", ssh.directory):
            result = ssh.run("-H", "h1", "sh", "train.sh", cwd=directory, status=125)
    assert result.stdout == ""
    assert f"cannot enter the working directory '{directory}' on h1" in result.verdict


def test_x_takes_a_host_bound_variable_along_and_no_value_shows(ssh):
    env = {"CUDA_VISIBLE_DEVICES": "3", "HOSTNAME": "head", "TOKEN": "hunter2"}
    script = "echo $CUDA_VISIBLE_DEVICES/$(printenv HOSTNAME)/${#TOKEN}/$GIVEN; exec sleep 600"
    flags = ["--verbose", "-x", "CUDA_VISIBLE_DEVICES", "-x", "GIVEN=a=b"]
    job = ssh.start(*flags, "-H", "h1", "sh", "-c", script, env=env)
    job.wait_for("[0]<stdout>:3//7/a=b\n")
    others = [process for process in job.processes() if process.pid != job.launcher.pid]
    command_lines = b"".join(Path(f"/proc/{process.pid}/cmdline").read_bytes() for process in others)
    job.launcher.terminate()
    assert b"BatchMode" in command_lines
    assert not re.search("hunter2|a=b", os.fsdecode(command_lines) + job.wait().stderr)


def test_home_goes_along_only_to_the_same_user(ssh, cluster):
    need_root("log in as two users")
    env = {"USER": "tester", "HOME": "/scratch"}
    result = ssh.run("-H", "h1,root@h2", "sh", "-c", "echo $USER $HOME", env=env)
    assert (result.lines(0), result.lines(1)) == (["tester /scratch"], [f"root {cluster.home}"])


def test_a_broken_login_fails_the_job_and_ends_that_hosts_workers(ssh):
    job = ssh.start("-H", "h1,localhost", *SLEEPS)
    job.wait_for("ready", count=2)
    (client,) = (process for process in job.processes() if process.name == "ssh")
    client.kill()
    result = job.wait(timeout=5, linger=5)
    assert result.status == 125
    assert "lost the connection to the agent on h1\n  rank 1 was stopped as a result" in result.verdict
