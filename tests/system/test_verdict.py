"""What a failed job says last, on standard error and in --result-file."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import program, python

FORMAT = json.loads((Path(__file__).parent / "fixtures" / "result_v1.json").read_text())
RESULT = ["--result-file", "result.json"]


def result_in(launcher):
    result = json.loads((launcher.directory / "result.json").read_bytes().decode("utf-8"))
    assert result.keys() == FORMAT.keys()
    assert result["cause"] is None or result["cause"].keys() == FORMAT["cause"].keys()
    return result


def test_the_result_file_keeps_its_format_whatever_bytes_were_printed(roundel):
    script = r"""
        [ $RANK = 1 ] || exec sleep 600
        echo step 7
        printf '\033[31ma "quoted" \\ caf\303\251\tand \377\0\033[0m\n\nunfinished' >&2
        exit 42
    """
    roundel.run(*RESULT, "-np", 3, "sh", "-c", script, status=42)
    result = result_in(roundel)
    assert 0 < result["seconds"] < 60
    assert {**result, "seconds": FORMAT["seconds"]} == FORMAT
    assert os.listdir(roundel.directory) == ["result.json"]


def test_the_verdict_repeats_a_few_last_lines(roundel):
    result = roundel.run("-np", 1, "sh", "-c", "seq 5000; seq 101 200 >&2; exit 3", status=3)
    quoted = [4998, 4999, 5000, *range(191, 201)]
    assert result.verdict.splitlines()[1:] == [f"  | {number}" for number in quoted]


def test_a_rank_that_raises_and_exits_slowly_is_the_cause_of_its_peers_failures(anywhere):
    launcher, (a, b, _) = anywhere
    job = launcher.start("--verbose", *RESULT, "-H", f"{a}:2,{b}:2", program("slow_failure"))
    job.wait_for("exited with status 1", count=3)
    job.worker(3).kill(signal.SIGUSR1)
    result = job.wait()
    assert result.status == 42
    assert result.verdict.endswith(
        f" s: rank 3 on {b} exited with status 42\n"
        "  | while training:\n  | batch 812 has no labels\n  ranks 0-2 failed as a result\n"
    )
    assert result_in(launcher)["failed_as_a_result"] == [0, 1, 2]


def test_such_a_rank_is_the_cause_even_if_it_never_exits(roundel):
    assert roundel.run("-np", 4, program("slow_failure"), status=1).verdict.endswith(
        " s: rank 3 on localhost left the job first, and was stopped before it had exited\n"
        "  | while training:\n  | batch 812 has no labels\n  ranks 0-2 failed as a result\n"
    )


def test_an_earlier_traceback_is_shown_for_workers_without_the_runtime(roundel):
    source = """
        import atexit, os, signal
        if os.environ["RANK"] == "1":
            atexit.register(signal.pause)
            raise ValueError("no labels")
        open("go").read()
        raise ConnectionError("closed by peer")
    """
    os.mkfifo(roundel.directory / "go")
    job = roundel.start("-np", 2, *python(source))
    job.wait_for("ValueError: no labels")
    (roundel.directory / "go").write_text("")
    own, earlier = job.wait().verdict.split("  rank 1 had printed a traceback before that:\n")
    assert own.endswith("  | ConnectionError: closed by peer\n")
    assert "  | ValueError: no labels\n" in earlier


def test_an_old_result_is_gone_while_the_job_runs(roundel):
    (roundel.directory / "result.json").write_text("old")
    assert roundel.run(*RESULT, "-np", 1, "ls").stdout == ""
    result = result_in(roundel)
    assert (result["status"], result["cause"], result["stopped"]) == (0, None, [])


def test_an_interrupt_is_a_result(roundel):
    job = roundel.start(*RESULT, "-np", 1, "sh", "-c", "echo ready; exec sleep 600")
    job.wait_for("ready")
    job.launcher.terminate()
    status = job.wait().status
    result = result_in(roundel)
    assert (result["status"], result["cause"]["kind"], result["cause"]["signal"]) == (
        status,
        "signal",
        "SIGTERM",
    )


def test_a_failed_login_is_a_result_with_sshs_words(ssh):
    ssh.run(*RESULT, "-p", 2222, "-H", "h2", "true", status=125)
    cause = result_in(ssh)["cause"]
    assert (cause["kind"], cause["host"], cause["rank"]) == ("host", "h2", None)
    assert cause["last_output"] == ["ssh: connect to host h2 port 2222: Connection refused"]


@pytest.mark.parametrize(
    ("words", "kind", "message"),
    [
        ([os.fsdecode(b"missing\xff")], "host", "command 'missing\ufffd' was not found"),
        (["--output-filename", "/dev/null", "true"], "launcher", "cannot create the folder"),
    ],
)
def test_the_launchers_own_failure_is_a_result(roundel, words, kind, message):
    roundel.run(*RESULT, "-np", 1, *words, status=125)
    result = result_in(roundel)
    assert (result["status"], result["cause"]["kind"]) == (125, kind)
    assert result["cause"]["message"].startswith(message)


@pytest.mark.parametrize("path", ["missing/result.json", "."])
def test_a_result_file_that_cannot_be_written_stops_the_job_from_starting(roundel, path):
    result = roundel.run("--result-file", path, "-np", 1, "echo", "started", status=None)
    assert result.status in (2, 125)
    assert result.stdout == ""
    assert f"'{path}'" in result.stderr


def test_the_result_follows_a_link_and_may_go_to_standard_output(roundel):
    (roundel.directory / "link").symlink_to("result.json")
    roundel.run("--result-file", "link", "-np", 1, "true")
    assert result_in(roundel)["status"] == 0
    line, _, text = roundel.run("--result-file", "/dev/stdout", "-np", 1, "echo", "hi").stdout.partition("\n")
    assert (line, json.loads(text)["status"]) == ("[0]<stdout>:hi", 0)


@pytest.mark.parametrize(
    ("term", "no_color", "coloured"), [("xterm", "", True), ("xterm", "1", False), ("dumb", "", False)]
)
def test_the_verdict_is_coloured_on_a_terminal_only(roundel, terminal, term, no_color, coloured):
    env = {"TERM": term, "NO_COLOR": no_color}
    roundel.start("-np", 1, "false", env=env, stderr=terminal.device).wait()
    assert ("\033[" in terminal.wait_for("exited with status 1")) == coloured
    assert "\033" not in roundel.run("-np", 1, "false", env=env, status=1).stderr
