"""Reaching hosts over SSH, and the networks between them."""

import contextlib
import signal

from harness import ROUNDEL

SLEEPS = ["sh", "-c", "echo ready; exec sleep 600"]


@contextlib.contextmanager
def login_script(cluster, text):
    """Bash reads this file before it runs an SSH command."""
    path = cluster.home / ".bashrc"
    path.write_text(text)
    try:
        yield
    finally:
        path.unlink()


def test_workers_run_on_their_hosts_through_one_login_each(ssh, cluster):
    logins = ssh.directory / "logins"
    with login_script(cluster, f"hostname >> '{logins}'"):
        result = ssh.run("-H", "h2:2,localhost:1,h1:1,h3:1", "hostname")
    assert [result.lines(rank)[0] for rank in range(5)] == ["h2", "h2", "head", "h1", "h3"]
    assert sorted(logins.read_text().split()) == ["h1", "h2", "h3"]


def test_the_launchers_own_name_needs_no_login(ssh):
    assert ssh.run("-H", "head:1", "hostname").lines(0) == ["head"]


def test_login_noise_is_skipped(ssh, cluster):
    noise = r"seq 9999; echo warning >&2; printf '\033[31mwelcome \002roundel agent'"
    with login_script(cluster, noise):
        result = ssh.run("-H", "h1", "echo", "hello")
    assert (result.stdout, result.stderr) == ("[0]<stdout>:hello\n", "")


def test_login_noise_is_shown_when_the_login_fails(ssh, cluster):
    with login_script(cluster, "echo closed for maintenance; exit 3"):
        verdict = ssh.run("-H", "h1", "true", status=125).verdict
    assert (
        "the agent on h1 did not start: ssh exited with status 3\n  h1 | closed for maintenance\n" in verdict
    )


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


@contextlib.contextmanager
def hidden(cluster, host, folder):
    cluster.run(host, f"mount -t tmpfs empty '{folder}'")
    try:
        yield
    finally:
        cluster.run(host, f"umount --lazy '{folder}'")


def test_a_host_without_roundel_is_explained(ssh, cluster):
    with hidden(cluster, "h2", ROUNDEL.parent):
        verdict = ssh.run("-H", "h1,h2", "true", status=125).verdict
    assert f"cannot run {ROUNDEL} on h2; install Roundel at that path" in verdict


def test_a_host_without_the_directory_is_named(ssh, cluster):
    directory = ssh.directory / "project"
    directory.mkdir()
    with hidden(cluster, "h2", ssh.directory):
        verdict = ssh.run("-H", "h1,h2", "touch", "started", status=125, cwd=directory).verdict
    assert f"cannot enter the working directory '{directory}' on h2" in verdict
    assert not (directory / "started").exists()


def test_an_address_that_every_host_has_is_not_chosen(ssh, cluster):
    # Like that of docker0. On the loopback interface it is listed first.
    for host in cluster.hosts:
        cluster.run(host, "ip address add 172.17.0.1/32 dev lo")
    try:
        result = ssh.run("-H", "h1,h2,h3", "sh", "-c", "echo $MASTER_ADDR")
    finally:
        for host in cluster.hosts:
            cluster.run(host, "ip address delete 172.17.0.1/32 dev lo")
    assert [result.lines(rank) for rank in range(3)] == 3 * [[cluster.address("h1")]]


def test_a_firewall_between_two_hosts_is_named(ssh, cluster):
    with cluster.firewall("h2", f"ip saddr {cluster.address('h1')} tcp flags syn reject with tcp reset"):
        verdict = ssh.run("-H", "h1,h2", "true", status=125).verdict
    assert "h1 cannot reach h2 on TCP port " in verdict


def test_a_broken_login_fails_the_job_and_ends_that_hosts_workers(ssh):
    job = ssh.start("-H", "h1,localhost", *SLEEPS)
    job.wait_for("ready", count=2)
    (client,) = (process for process in job.processes() if process.name == "ssh")
    client.kill()
    result = job.wait(timeout=5, linger=5)
    assert result.status == 125
    assert "lost the connection to the agent on h1\n  rank 1 was stopped as a result" in result.verdict
