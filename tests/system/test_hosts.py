"""Hostfiles, host lists and dry runs. Hosts with made-up names appear in dry runs only."""

import os
import subprocess

import pytest

from harness import ROUNDEL

SAY_HOST = ["sh", "-c", "echo $HOROVOD_HOSTNAME"]

WRITINGS = {
    "clean": b"127.0.0.5 slots=1\nlocalhost slots=3\n",
    "colons": b"127.0.0.5:1\nlocalhost:3",
    "comments": b"\n# spare\n127.0.0.5 slots =1 # old\n \n\tlocalhost\tslots = 3\n\n",
    "line per slot": b"127.0.0.5\nlocalhost\nlocalhost\nlocalhost\n",
    "Open MPI": b"127.0.0.5 max-slots=1\nlocalhost Slots=3 max_slots=8\n",
    "Notepad": b"\xef\xbb\xbf127.0.0.5 slots=1\r\nlocalhost slots=3\r\n",
    "PowerShell": "127.0.0.5 slots=1\r\nlocalhost slots=3\r\n".encode("utf-16"),
}


def hosts_by_rank(result):
    return [result.lines(rank)[0] for rank in range(len(result.stdout.splitlines()))]


def ring(result):
    return [line.split(maxsplit=4) for line in result.stdout.splitlines()[2:]]


@pytest.mark.parametrize("writing", WRITINGS)
def test_a_hostfile_places_the_workers(roundel, tmp_path, writing):
    (tmp_path / "my hosts").write_bytes(WRITINGS[writing])
    result = roundel.run("-hostfile", "my hosts", *SAY_HOST)
    assert hosts_by_rank(result) == ["127.0.0.5", "localhost", "localhost", "localhost"]
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("127.0.0.5 slots=two", "a whole number from 1 to 4096, not 'two'"),
        ("127.0.0.5 slot=2", "did you mean slots=2?"),
        ("127.0.0.5:2200:2", '"127.0.0.5 port=2200 slots=2"'),
    ],
)
def test_a_bad_line_starts_nothing(roundel, tmp_path, line, fix):
    (tmp_path / "hosts.txt").write_text(f"localhost slots=1\n{line}\n")
    result = roundel.run("-np", 1, "--hostfile", "hosts.txt", "touch", "started", status=2)
    [message] = result.stderr.splitlines()
    assert message.startswith("roundel: hosts.txt:2: ")
    assert fix in message
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("flag", ["--hostfile", "--config-file"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent", "No such file"), (".", "Is a directory"), ("/dev/zero", "above the limit"), ("", "is empty")],
)
def test_what_is_no_file_of_settings_is_refused(roundel, flag, path, cause):
    result = roundel.run("-np", 1, flag, path, "true", status=2, timeout=10)
    assert cause in result.stderr
    assert path in result.stderr


def test_a_hostfile_may_be_a_pipe():
    command = [ROUNDEL, "run", "--dry-run", "--hostfile", "/dev/stdin"]
    done = subprocess.run(command, input="n[1-3]:2\n", capture_output=True, text=True, timeout=20)
    assert done.stdout.startswith("6 workers on 3 hosts"), done.stderr


def test_a_dry_run_prints_the_ring_and_starts_nothing(roundel, tmp_path):
    (tmp_path / "hosts").write_text(
        "gpu[01-02] slots=2 rack=a\nann@[fd00::2]:1 port=2200 rack=b\nlocalhost rack=a\nspare slots=8\n"
    )
    (tmp_path / "ssh").write_text("#!/bin/sh\ntouch started\n")
    (tmp_path / "ssh").chmod(0o755)
    flags = ["--dry-run", "-np=6", "-p23", "--hostfile=hosts", "-xKEY=secret", "--result-file=started"]
    result = roundel.run(*flags, "touch", "started", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert ring(result) == [
        ["0-1", "gpu01", "2", "a", "ssh -p 23 gpu01"],
        ["2-3", "gpu02", "2", "a", "ssh -p 23 gpu02"],
        ["4", "localhost", "1", "a", "local"],
        ["5", "fd00::2", "1", "b", "ssh -p 2200 ann@fd00::2"],
    ]
    assert not (tmp_path / "started").exists()
    assert "secret" not in result.stdout + result.stderr


def test_a_real_run_has_the_order_of_the_dry_run(roundel, tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.2 rack=a\n127.0.0.3 rack=b\n127.0.0.4 rack=a\n")
    planned = [row[1] for row in ring(roundel.run("--hostfile", "hosts", "--dry-run"))]
    assert planned == ["127.0.0.2", "127.0.0.4", "127.0.0.3"]
    assert hosts_by_rank(roundel.run("--hostfile", "hosts", *SAY_HOST)) == planned


def test_a_port_after_the_colon_is_slots_and_earns_a_hint(roundel):
    result = roundel.run("-np", 2, "-H", "localhost:2222", *SAY_HOST)
    assert hosts_by_rank(result) == ["localhost", "localhost"]
    assert "for an SSH port, use -p 2222, or port=2222 in a hostfile" in result.stderr


def test_the_largest_job_can_be_planned(roundel):
    result = roundel.run("--dry-run", "-H", "n[00001-65536]:16", timeout=20)
    assert ring(result)[-1][:2] == ["1048560-1048575", "n65536"]
