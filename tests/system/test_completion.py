"""Tab in real shells, at a terminal."""

import os

import pytest

from harness import ROUNDEL, Job
from harness.needs import need_programs

# What is typed before Tab, and the arguments that the line has afterwards.
CASES = {
    "roundel che": "checkpoint",
    "roundel checkpoint ver": "checkpoint verify",
    "roundel status --sta": "status --stacks",
    "roundel run --nproc": "run --nproc-per-node",
    "roundel run --master_p": "run --master_port",
    "roundel run -H a:2,b:2 --bind-to no": "run -H a:2,b:2 --bind-to none",
    "roundel run --nproc_per_node=g": "run --nproc_per_node=gpu",
    "roundel run -np3 --torch-b r": "run -np3 --torch-b roundel",
    "roundel run --hostfile=my": "run --hostfile=my hosts",
    "roundel run --log-dir zq": "run --log-dir zq_logs",
    "roundel run -x A=1 --standalone zq_t": "run -x A=1 --standalone zq_train.py",
    "roundel run -np 2 printe": "run -np 2 printenv",
    "roundel run zq_train.py --nproc": "run zq_train.py --nproc",
    "horovodrun -np 2 --timeline-f": "-np 2 --timeline-filename",
}
SHELLS = {
    "bash": (["bash", "--norc", "-i"], 'eval "$(roundel completion bash)"'),
    "zsh": (["zsh", "-fi"], 'autoload compinit; compinit -Du; bindkey -e; eval "$(roundel completion zsh)"'),
    "fish": (["fish", "--no-config", "--private", "-i"], "roundel completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_subcommands_flags_values_and_files(shell, terminal, tmp_path, request):
    need_programs(shell, "setsid")
    (tmp_path / "zq_logs").mkdir()
    for name in ("zq_train.py", "my hosts"):
        (tmp_path / name).touch()
    command, setup = SHELLS[shell]
    env = {"PATH": f"{ROUNDEL.parent}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "xterm"}
    env |= {"INPUTRC": "/dev/null", "HISTFILE": "/dev/null"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.device)
    job = Job(["setsid", "--ctty", "--wait", *command], env, tmp_path, tmp_path, None, streams)
    request.addfinalizer(job.kill)
    terminal.type(f"{setup}; echo rea''dy\n")
    terminal.wait_for("ready")

    for number, typed in enumerate(CASES):
        # Ctrl-A goes to the start of the line, so that it is printed and not run.
        terminal.type(f"{typed}\t\x05 >> lines; echo do''ne{number}.\x01echo \n")
        terminal.wait_for(f"done{number}.")
    lines = (tmp_path / "lines").read_text().splitlines()
    assert [line.partition(" ")[2].removesuffix("/") for line in lines] == list(CASES.values())


def test_every_flag_of_the_help_is_offered(roundel):
    for subcommand in ("run", "pod", "doctor", "bench", "agent", "status", "drain", "checkpoint"):
        help_lines = roundel.run("--help", subcommand=subcommand).stdout.splitlines()
        described = {line.split()[0].rstrip(",") for line in help_lines if line.startswith("  -")}
        offered = roundel.run("--for", "roundel", subcommand, "-", subcommand="completion").stdout.split()
        assert {"-h"} < described <= set(offered)


def test_an_unknown_shell_is_refused(roundel):
    assert "name bash, zsh or fish" in roundel.run("tcsh", subcommand="completion", status=2).stderr
