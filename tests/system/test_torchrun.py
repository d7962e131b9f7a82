"""torchrun's habits: Python scripts and modules as commands, its flags, its variables and its error file."""

import json
import os
import sys
from pathlib import Path

import pytest

SHOW = """
import json, os, sys
print(json.dumps({"python": sys.executable, "words": sys.orig_argv[1:], "variables": dict(os.environ)}))
"""


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    """show.py is in the job's directory, and the tests' Python is first in PATH."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("PYTHON_EXEC", raising=False)
    (tmp_path / "show.py").write_text(SHOW)
    return tmp_path / "show.py"


def shown(result, rank=0):
    (line,) = result.lines(rank)
    return json.loads(line)


def write_program(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{source}\n")
    path.chmod(0o755)
    return path


def test_a_script_runs_under_this_machines_python_on_every_host(anywhere):
    launcher, (a, b, _) = anywhere
    result = launcher.run("-H", f"{a}:1,{b}:1", "show.py", "a b", "$HOME", "-m")
    for rank in range(2):
        assert Path(shown(result, rank)["python"]) == Path(sys.executable).with_name("python3")
        assert shown(result, rank)["words"] == ["-u", "show.py", "a b", "$HOME", "-m"]


def test_a_script_gets_one_worker_by_default_and_may_be_executable_with_no_shebang(roundel, script):
    script.chmod(0o755)
    assert shown(roundel.run("./show.py"))["variables"]["WORLD_SIZE"] == "1"


def test_a_script_that_the_kernel_can_run_keeps_its_own_interpreter(roundel, tmp_path):
    write_program(tmp_path / "tools" / "own.py", "echo shell")
    assert roundel.run("-np", 1, "tools/own.py").lines(0) == ["shell"]
    assert roundel.run("-np", 1, "own.py", env={"PATH": str(tmp_path / "tools")}).lines(0) == ["shell"]


def test_python_exec_beats_the_wheels_python_which_beats_the_path(ssh, tmp_path):
    wheels, chosen = (write_program(tmp_path / name, f'echo {name} "$@"') for name in ("wheels", "chosen"))
    write_program(tmp_path / "remote" / "python3", "echo remote")

    def who(*flags, **env):
        result = ssh.run(
            "-H", "localhost:1,h1:1", *flags, "show.py", env={"ROUNDEL_PYTHON": str(wheels), **env}
        )
        return result.lines(0) + result.lines(1)

    assert who() == ["wheels -u show.py"] * 2
    assert who(PYTHON_EXEC=str(chosen)) == ["chosen -u show.py"] * 2
    assert who("--remote-path", tmp_path / "remote") == ["wheels -u show.py", "remote"]


@pytest.mark.parametrize(
    ("name", "env", "words"),
    [
        ("missing.py", {}, "cannot read the script 'missing.py' on localhost: No such file"),
        (
            "show.py",
            {"PYTHON_EXEC": "/no/python"},
            "PYTHON_EXEC names it, but there is no program '/no/python'",
        ),
        ("show.py", {"PATH": "/nowhere"}, "there is no program 'python3' in PATH=/nowhere"),
    ],
)
def test_a_missing_script_or_python_is_found_before_any_worker_starts(roundel, name, env, words):
    assert words in roundel.run(name, env=env, status=125).verdict


def test_the_torch_backend_reaches_every_worker_from_the_flag_or_the_config_file(roundel, tmp_path):
    (tmp_path / "job.yaml").write_text("torch:\n  backend: roundel\n")
    for flags in (["--torch-backend", "roundel"], ["--config-file", "job.yaml"]):
        assert roundel.run(*flags, "-np", 2, "printenv", "ROUNDEL_TORCH_BACKEND").lines(1) == ["roundel"]
        assert "\nROUNDEL_TORCH_BACKEND=roundel\n" in roundel.run(*flags, "-np", 2, "--dry-run").stdout
    assert "ROUNDEL_TORCH_BACKEND" not in shown(roundel.run("show.py"))["variables"]
    refusal = roundel.run("--torch-backend", "nccl", "show.py", status=2).stderr
    assert "--torch-backend must be roundel, not 'nccl'" in refusal
