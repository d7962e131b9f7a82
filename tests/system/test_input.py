"""Standard input, and the prompts of a worker that waits for it."""

import hashlib
import os
import random
import subprocess
import sys

from harness import python


def test_one_rank_gets_the_exact_bytes_and_their_end(anywhere):
    launcher, (a, b, _) = anywhere
    data = random.Random(1).randbytes(3_000_001)
    (launcher.directory / "input").write_bytes(data)
    for flags, reader in [([], 0), (["--stdin", 2], 2), (["--stdin", "none"], None)]:
        with (launcher.directory / "input").open("rb") as file:
            result = launcher.start(*flags, "-H", f"{a},{b}:2", "sha256sum", stdin=file.fileno()).wait()
        for rank in range(3):
            assert result.lines(rank) == [hashlib.sha256(data if rank == reader else b"").hexdigest() + "  -"]


def test_input_that_the_worker_does_not_read_stays_where_it_is(roundel):
    with (roundel.directory / "input").open("w+b") as file:
        file.truncate(1 << 30)
        result = roundel.start("-np", 1, "sh", "-c", "head -c 100000 | wc -c", stdin=file.fileno()).wait()
        assert (result.status, result.lines(0)) == (0, ["100000"])
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) < 1 << 20


def test_input_that_never_ends_does_not_hold_the_job_up(roundel):
    job = roundel.start("-np", 1, "true", stdin=subprocess.PIPE)
    with job.launcher.stdin:
        assert job.wait().status == 0


def test_a_breakpoint_on_a_remote_rank_can_be_used_from_the_terminal(ssh, terminal):
    source = """
        import os
        if os.environ["RANK"] == "1":
            answer = 42
            breakpoint()
            print("resumed")
    """
    job = ssh.start(
        "--stdin", 1, "-H", "h1,h2", *python(source), stdin=terminal.device, stdout=terminal.device
    )
    terminal.wait_for("[1]<stdout>:(Pdb) ")
    terminal.type("p answer\n")
    terminal.wait_for("[1]<stdout>:(Pdb) p answer\n[1]<stdout>:42\n[1]<stdout>:(Pdb) ")
    terminal.type("continue\n")
    terminal.wait_for("(Pdb) continue\n[1]<stdout>:resumed\n")
    assert job.wait().status == 0


def test_a_prompt_that_another_rank_interrupts_is_repeated_whole(roundel):
    os.mkfifo(roundel.directory / "go")
    script = "if [ $RANK = 0 ]; then printf 'name? '; head -n 1; else cat go; fi"
    job = roundel.start("-np", 2, "sh", "-c", script, stdin=subprocess.PIPE)
    job.wait_for("name? ")
    (roundel.directory / "go").write_text("news\n")
    job.wait_for("news")
    with job.launcher.stdin as answers:
        answers.write(b"Ada\n")
    assert job.wait().stdout == "[0]<stdout>:name? \n[1]<stdout>:news\n[0]<stdout>:name? Ada\n"


def test_a_job_in_the_background_runs_on_and_reads_once_in_the_foreground(roundel, terminal):
    shell = f"""if True:
        import os, subprocess, sys
        terminal = os.open({os.ttyname(terminal.device)!r}, os.O_RDWR)
        job = subprocess.Popen(sys.argv[1:], stdin=terminal, preexec_fn=os.setpgrp)
        open("fg").read()
        os.tcsetpgrp(terminal, job.pid)
        sys.exit(job.wait())
    """
    for name in ("go", "fg"):
        os.mkfifo(roundel.directory / name)
    terminal.type("typed\n")
    script = "echo ready; cat go; head -n 1"
    job = roundel.start("-np", 1, "sh", "-c", script, prefix=[sys.executable, "-c", shell])
    job.wait_for("ready")
    (roundel.directory / "go").write_text("running\n")
    job.wait_for("running")
    (roundel.directory / "fg").write_text("")
    assert job.wait().lines(0) == ["ready", "running", "typed"]


def test_every_worker_reads_the_stdin_file(anywhere, tmp_path):
    launcher, (a, b, _) = anywhere
    data = bytes(range(256)) * 20_000
    (tmp_path / "data").write_bytes(data)
    launcher.run("-H", f"{a}:2,{b}:1", "--stdin-file", "data", "sh", "-c", "cat > copy$RANK")
    assert [(tmp_path / f"copy{rank}").read_bytes() == data for rank in range(3)] == [True] * 3
    assert (
        "exclude each other"
        in launcher.run("-np", 1, "--stdin", 0, "--stdin-file", "data", "true", status=2).stderr
    )
