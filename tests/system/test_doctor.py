"""`roundel doctor` finds what would keep a job from running."""

import contextlib
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, ROUNDEL, wait_until

VERSION = subprocess.check_output([ROUNDEL, "--version"], text=True, timeout=30).split()[1]
OTHER_VERSION = re.sub(r"\d", "9", VERSION)
UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1, "kbit/s": 1e3, "Mbit/s": 1e6, "Gbit/s": 1e9}

# The real agent, with some bytes replaced on their way to or from it.
ALTERED_AGENT = """#!{python} -S
import os, subprocess, threading
agent = subprocess.Popen([{roundel!r}, "agent"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
def relay(source, sink, old, new):
    while data := os.read(source, 1 << 16):
        sink.write(data.replace(old, new))
        sink.flush()
    sink.close()
threading.Thread(target=relay, args=(0, agent.stdin, *{to_agent!r}), daemon=True).start()
relay(agent.stdout.fileno(), open(1, "wb"), *{from_agent!r})
"""


class Report:
    """The cells of both tables, with each fault's text in place of its number."""

    def __init__(self, result):
        self.text = result.stdout
        self.summary = self.text.splitlines()[-1]
        faults = dict(re.findall(r"(?m)^(FAULT \d+): (.*(?:\n  \| .*)*)", self.text))
        tables = {}
        for block in self.text.split("\n\n"):
            heading, *rows = (re.split("  +", line) for line in block.splitlines())
            if heading[0] in ("HOST", "FROM"):
                cells = ([faults.get(cell, cell) for cell in row] for row in rows)
                tables[heading[0]] = [dict(zip(heading, row, strict=True)) for row in cells]
        self.hosts = {row.pop("HOST"): row for row in tables["HOST"]}
        self.links = {(row.pop("FROM"), row.pop("TO")): row for row in tables.get("FROM", [])}

    def figure(self, source, target, column):
        number, unit = self.links[source, target][column].split()
        return float(number) * UNITS[unit]


def doctor(launcher, *arguments, **how):
    return Report(launcher.run(*arguments, subcommand="doctor", **how))


@contextlib.contextmanager
def shaped(cluster, host, rate):
    cluster.run(host, f"tc qdisc add dev eth0 root tbf rate {rate} burst 64kb latency 20ms")
    try:
        yield
    finally:
        cluster.run(host, "tc qdisc del dev eth0 root")


def without_large_packets(cluster):
    """From h1 to h2, as where MTUs differ."""
    return cluster.firewall("h2", f"ip saddr {cluster.address('h1')} meta length > 1000 drop")


def test_a_healthy_cluster(anywhere):
    launcher, (a, b, c) = anywhere
    report = doctor(launcher, "-H", f"{a}:4,{b},{c}", "touch", "started")
    login = "local" if a == "localhost" else "ok"
    row = {"LOGIN": login, "VERSION": VERSION, "DIRECTORY": "ok", "COMMAND": shutil.which("touch")}
    assert report.hosts == {host: {**row, "NETWORK": "ok"} for host in (a, b, c)}
    assert list(report.links) == [(a, b), (b, c), (c, a)]
    addresses = 3 * ["127.0.0.1"] if a == "localhost" else ["10.77.0.3", "10.77.0.4", "10.77.0.2"]
    assert [link["ADDRESS"] for link in report.links.values()] == addresses
    for pair in report.links:
        assert report.figure(*pair, "ROUND TRIP") > 0
        assert report.figure(*pair, "BANDWIDTH") > 0
    assert report.summary == "Checked 3 hosts and 3 links: no faults."
    assert not (launcher.directory / "started").exists()


def test_with_no_hosts_this_machine_is_checked(roundel):
    report = doctor(roundel)
    assert list(report.hosts["localhost"]) == ["LOGIN", "VERSION", "DIRECTORY", "NETWORK"]
    assert report.summary == "Checked 1 host and 0 links: no faults."


def test_a_bad_option_checks_nothing(roundel):
    result = roundel.run("--hostflie", "x", subcommand="doctor", status=2)
    assert result.stdout == ""
    assert result.stderr == "roundel: unknown option '--hostflie'; did you mean --hostfile?\n"
    assert "--port-range" in roundel.run("--help", subcommand="doctor").stdout


def test_the_ring_closes_over_a_refused_login(ssh, cluster):
    stranger = cluster.address("h2")  # The SSH configuration has a key for the names only.
    report = doctor(ssh, "-H", f"h1,{stranger},h3", status=1)
    login = report.hosts[stranger].pop("LOGIN")
    assert login.startswith(f"cannot log in to {stranger}; check that `ssh {stranger}` works")
    assert "Permission denied" in login
    assert set(report.hosts[stranger].values()) == {"-"}
    assert list(report.links) == [("h1", "h3"), ("h3", "h1")]
    assert report.summary == "Checked 3 hosts and 2 links: 1 fault."


def test_hosts_that_are_silent_or_lack_roundel(ssh, cluster):
    with cluster.firewall("h1", "tcp dport 22 drop"), cluster.hidden("h2", ROUNDEL.parent):
        report = doctor(ssh, "--start-timeout", 3, "-H", "h1,h2,h3", status=1)
    assert "no agent answered on h1 within 3 s" in report.hosts["h1"]["LOGIN"]
    assert f"cannot run {ROUNDEL} on h2; install Roundel" in report.hosts["h2"]["LOGIN"]
    assert report.summary == "Checked 3 hosts and 0 links: 2 faults."


def test_all_faults_show_in_one_run(ssh, cluster):
    work, tools = ssh.directory / "project" / "work", ssh.directory / "tools"
    work.mkdir(parents=True)
    tools.mkdir()
    command = shutil.copy(shutil.which("true"), tools)
    with (
        cluster.hidden("h1", work.parent),
        cluster.hidden("h1", tools),
        cluster.hidden("h2", tools),
        cluster.firewall("h3", f"ip saddr {cluster.address('h2')} ct state new drop"),
    ):
        report = doctor(ssh, "-H", "h1,h2,h3", command, cwd=work, status=1)
    assert f"cannot enter the working directory '{work}' on h1" in report.hosts["h1"]["DIRECTORY"]
    for host in ("h1", "h2"):
        assert f"cannot run '{command}' on {host}: No such file" in report.hosts[host]["COMMAND"]
    assert report.hosts["h3"]["COMMAND"] == command
    assert re.match(r"h2 cannot reach h3 on TCP port \d+ .*firewall", report.links["h2", "h3"]["ADDRESS"])
    assert report.figure("h1", "h2", "BANDWIDTH") > 0
    assert report.figure("h3", "h1", "BANDWIDTH") > 0
    assert report.summary == "Checked 3 hosts and 3 links: 4 faults."


def test_a_host_that_cannot_reach_the_first_is_found_though_it_is_no_neighbour(ssh, cluster):
    with cluster.firewall("h1", f"ip saddr {cluster.address('h2')} ct state new reject"):
        report = doctor(ssh, "-H", "h1,h2,h3", status=1)
        ssh.run("-H", "h1,h2,h3", "true", status=125)
    assert "h2 cannot reach h1" in report.links["h2", "h1"]["ADDRESS"]
    assert report.summary == "Checked 3 hosts and 4 links: 1 fault."


def test_the_ports_and_interfaces_are_those_of_a_job(ssh, cluster):
    with cluster.firewall("h2", "ct state new tcp dport != { 22, 20000-20019 } drop"):
        assert len(doctor(ssh, "--port-range", "20000-20019", "-H", "h1,h2").links) == 2
    flags = ["--port-range", "20000-20000", "--network-interfaces", f"{cluster.address('h1')}/32"]
    hosts = doctor(ssh, *flags, "-H", "h1,h2", status=1).hosts
    assert "on h1, no TCP port from 20000 to 20000 can be used" in hosts["h1"]["NETWORK"]
    assert "nothing in --network-interfaces matches on h2, which has " in hosts["h2"]["NETWORK"]


def test_a_shaped_link_shows_its_rate_and_only_in_its_direction(ssh, cluster):
    with shaped(cluster, "h1", "20mbit"):
        report = doctor(ssh, "-H", "h1,h2")
    # Wide enough for a busy machine, and too narrow for a wrong unit or for counting buffered bytes.
    assert 8e6 < report.figure("h1", "h2", "BANDWIDTH") < 24e6
    assert report.figure("h2", "h1", "BANDWIDTH") > 24e6


def test_a_link_that_drops_large_packets_is_a_fault(ssh, cluster):
    with without_large_packets(cluster):
        report = doctor(ssh, "-H", "h1,h2", status=1)
    assert report.figure("h1", "h2", "ROUND TRIP") > 0
    assert re.match("the link from h1 to h2 carries small .* MTU", report.links["h1", "h2"]["BANDWIDTH"])
    assert report.summary == "Checked 2 hosts and 2 links: 1 fault."


@pytest.mark.parametrize("protocol", ["the same", "another"])
def test_another_version_is_a_fault(ssh, protocol):
    ours, other = VERSION.encode(), OTHER_VERSION.encode()
    # A Setup begins with the protocol's number, and the version follows.
    after_number = b"\x12" + bytes([len(ours)]) + ours
    current = re.search(r"PROTOCOL_CURRENT = (\d+)", (ROOT / "proto" / "agent.proto").read_text())
    real = bytes([int(current[1])])
    number = real if protocol == "the same" else b"\x63"
    agent = ssh.directory / "roundel"
    agent.write_text(
        ALTERED_AGENT.format(
            python=sys.executable,
            roundel=str(ROUNDEL),
            to_agent=(real + after_number, number + after_number),
            from_agent=(b"\x0a" + bytes([len(ours)]) + ours, b"\x0a" + bytes([len(other)]) + other),
        )
    )
    agent.chmod(0o755)
    report = doctor(ssh, "--remote-path", agent, "-H", "localhost,h1", status=1)
    row = report.hosts["h1"]
    assert row["VERSION"].endswith("; install one release on every host")
    if protocol == "the same":
        assert f"h1 has roundel {OTHER_VERSION}, but this machine has {VERSION}" in row["VERSION"]
        assert (row["DIRECTORY"], len(report.links)) == ("ok", 2)
    else:
        assert "cannot work with this launcher's" in row["VERSION"]
        assert (row["DIRECTORY"], len(report.links)) == ("-", 0)


def start_with_a_stalled_link(ssh, cluster):
    """Returns once h1's flood to h2 is stuck, which it stays for seconds."""
    job = ssh.start("-H", "h1,h2,h3", subcommand="doctor")
    sockets = f"ss -Htn dst {cluster.address('h2')}"
    wait_until(lambda: re.search(r"ESTAB +0 +\d{4}", cluster.run("h1", sockets)), "the flood")
    return job


def test_an_interrupt_prints_what_is_known(ssh, cluster):
    with without_large_packets(cluster):
        job = start_with_a_stalled_link(ssh, cluster)
        job.launcher.send_signal(signal.SIGINT)
        result = job.wait()
    report = Report(result)
    assert (result.status, report.summary) == (130, "Stopped by SIGINT before all was checked.")
    # No other link is measured meanwhile.
    assert [link["BANDWIDTH"] for link in report.links.values()] == ["-", "-", "-"]


def test_a_host_that_is_lost_midway_does_not_stop_the_rest(ssh, cluster):
    with without_large_packets(cluster):
        job = start_with_a_stalled_link(ssh, cluster)
        logins = (process for process in job.processes() if process.name == "ssh")
        next(one for one in logins if b"\0h1\0" in Path(f"/proc/{one.pid}/cmdline").read_bytes()).kill()
        report = Report(job.wait())
    assert "lost the connection to the agent on h1; check that" in report.hosts["h1"]["LOGIN"]
    assert report.figure("h2", "h3", "BANDWIDTH") > 0
    assert report.summary == "Checked 3 hosts and 3 links: 1 fault."


def test_an_agent_that_freezes_is_given_up(ssh, cluster):
    with without_large_packets(cluster):
        job = start_with_a_stalled_link(ssh, cluster)
        network = cluster.run("h1", "readlink /proc/self/ns/net").strip()
        frozen = [one for one in job.processes() if (one.network, one.name) == (network, "roundel-agent")]
        assert frozen
        for process in frozen:
            process.kill(signal.SIGSTOP)
        job.wait_for("Checked")
        for process in frozen:
            process.kill(signal.SIGCONT)
        report = Report(job.wait())
    assert "the agent on h1 did not answer within 15 s; check that" in report.hosts["h1"]["LOGIN"]
    assert report.figure("h2", "h3", "BANDWIDTH") > 0


def test_a_real_horovod_in_the_way_is_a_fault(roundel, tmp_path):
    environment = tmp_path / "env[1]"
    (environment / "bin").mkdir(parents=True)
    (environment / "bin" / "python").symlink_to("/bin/true")
    assert "HOROVOD" not in roundel.run(environment / "bin" / "python", subcommand="doctor").stdout
    (environment / "lib" / "python3.11" / "site-packages" / "horovod-0.28.1.dist-info").mkdir(parents=True)
    report = roundel.run(environment / "bin" / "python", subcommand="doctor", status=1).stdout
    assert "horovod-0.28.1.dist-info" in report
    assert "pip uninstall horovod" in report
