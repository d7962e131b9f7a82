"""torchrun's habits: Python scripts and modules as commands, its flags, its variables and its error file."""

import json
import os
import re
import socket
import sys
from pathlib import Path

import pytest

from harness.gpus import Gpus

SHOW = """
import json, os, sys
print(json.dumps({"python": sys.executable, "words": sys.orig_argv[1:], "variables": dict(os.environ)}))
"""
BOTH_STREAMS = ["sh", "-c", "echo out $RANK; echo err $RANK >&2"]
TWO_NODES = {"SLURM_JOB_NODELIST": "node[1-2]", "SLURM_TASKS_PER_NODE": "1(x2)"}
TRACEBACK = "Traceback (most recent call last):\n" + "  a frame\n" * 20 + "ValueError: no labels\n"
RECORD = json.dumps(
    {"message": {"message": "ValueError: no labels", "extraInfo": {"py_callstack": TRACEBACK}}}
)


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
        result = roundel.run(*flags, "-np", 2, "printenv", "ROUNDEL_TORCH_BACKEND")
        assert result.lines(1) == ["roundel"]
        assert result.verdict.count("--torch-backend has had no effect") == 1
        assert "\nROUNDEL_TORCH_BACKEND=roundel\n" in roundel.run(*flags, "-np", 2, "--dry-run").stdout
    assert "ROUNDEL_TORCH_BACKEND" not in shown(roundel.run("show.py"))["variables"]
    refusal = roundel.run("--torch-backend", "nccl", "show.py", status=2).stderr
    assert "--torch-backend must be roundel, not 'nccl'" in refusal


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-m", "show", "-m"], ["-u", "-m", "show", "-m"]),
        (["--module", "--nproc_per_node=1", "show"], ["-u", "-m", "show"]),
        (["--run_path", "plain"], ["-u", "plain"]),
    ],
)
def test_a_module_or_a_script_of_any_name_runs_under_python(roundel, tmp_path, words, expected):
    (tmp_path / "plain").write_text(SHOW)
    assert shown(roundel.run(*words))["words"] == expected


def test_with_torchruns_flags_only_no_python_leaves_a_script_to_its_shebang(roundel, script):
    script.write_text("#!/bin/echo\nprint('python')\n")
    script.chmod(0o755)
    assert roundel.run("--standalone", "./show.py").lines(0) == ["python"]
    assert roundel.run("--standalone", "--no-python", "./show.py").lines(0) == ["./show.py"]
    script.chmod(0o644)
    assert "chmod +x" in roundel.run("--no_python", "./show.py", status=125).verdict


@pytest.mark.parametrize("restarts", [[], ["--max_restarts", 1]])
def test_nproc_per_node_counts_gpus_and_cores(roundel, tmp_path_factory, restarts):
    gpus = Gpus(tmp_path_factory.mktemp("gpus"))

    def run(size):
        words = [*restarts, "--nproc-per-node", size, "printenv", "WORLD_SIZE"]
        return roundel.start(*words, env=gpus.env, prefix=gpus.show_all).wait()

    cores = len(os.sched_getaffinity(0))
    without = run("gpu")
    assert (without.status, without.stdout) == (2, "")
    assert "--nproc-per-node gpu found no GPU" in without.stderr
    fallback = run("auto")
    assert (fallback.lines(0), fallback.stderr) == ([str(cores)], "")
    gpus.give(gpus.here, 3)
    sizes = [run(size).lines(0) for size in ("gpu", "auto", "cpu", 5)]
    assert sizes == [["3"], ["3"], [str(cores)], ["5"]]


def test_in_a_slurm_job_torchruns_flags_mean_this_node(roundel):
    warned = roundel.run("--nproc-per-node", 2, "--dry-run", env=TWO_NODES)
    assert re.search(r"0-1 +localhost +2 ", warned.stdout)
    assert "uses only this one of the Slurm job's 2 nodes" in warned.stderr
    meant = roundel.run("--standalone", "--nproc-per-node", 2, "--dry-run", env=TWO_NODES)
    assert (meant.stdout, meant.stderr) == (warned.stdout, "")


def test_the_master_port_is_checked_before_any_worker_starts(roundel):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        verdict = roundel.run("--master_port", port, "show.py", status=125).verdict
        assert f"cannot use port {port} as MASTER_PORT on localhost: Address already in use" in verdict
    for flags in (["--master-port", port], ["--rdzv-endpoint", f"localhost:{port}"]):
        variables = shown(roundel.run(*flags, "--master-addr", "[::1]", "show.py"))["variables"]
        assert (variables["MASTER_ADDR"], variables["MASTER_PORT"]) == ("::1", str(port))


def test_pet_variables_yield_to_flags_and_leave_roundels_own_commands_alone(roundel):
    env = {"PET_NPROC_PER_NODE": "2", "PET_MODULE": "1", "PET_ROLE": "pet", "PET_MAX_RESTARTS": "4"}
    variables = shown(roundel.run("--role", "flag", "show", env=env), 1)["variables"]
    assert [variables[name] for name in ("ROLE_NAME", "TORCHELASTIC_MAX_RESTARTS")] == ["flag", "4"]
    env["PET_NNODES"] = "2"
    assert "a job of several nodes needs a master" in roundel.run("show", env=env, status=2).stderr
    assert roundel.run("-np", 1, "printenv", "ROLE_NAME", env=env).stdout == "[0]<stdout>:default\n"


def test_torchruns_variables_describe_a_job_of_several_hosts_and_not_an_enclosing_one(roundel):
    outer = {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RUN_ID": "outer", "ROLE_RANK": "0"}
    result = roundel.run("-H", "localhost:2,127.0.0.2:1", "show.py", env=outer)
    first, _, last = ranks = [shown(result, rank)["variables"] for rank in range(3)]
    names = ["ROLE_RANK", "ROLE_WORLD_SIZE", "GROUP_WORLD_SIZE", "TORCHELASTIC_USE_AGENT_STORE"]
    assert [last[name] for name in names] == ["2", "3", "2", "False"]
    other_job = shown(roundel.run("show.py"))["variables"]
    assert first["TORCHELASTIC_RUN_ID"] == last["TORCHELASTIC_RUN_ID"]
    assert first["TORCHELASTIC_RUN_ID"] not in ("outer", other_job["TORCHELASTIC_RUN_ID"])
    assert len({variables["TORCHELASTIC_ERROR_FILE"] for variables in ranks}) == 3


def test_lines_may_have_no_tag_or_one_from_a_template(roundel, tmp_path):
    bare = roundel.run("--no-tags", "--log-dir", "logs", "-np", 1, *BOTH_STREAMS)
    assert (bare.stdout, bare.stderr) == ("out 0\n", "err 0\n")
    assert (tmp_path / "logs" / "rank.0" / "stdout").read_text() == "out 0\n"
    template = (
        "--log-line-prefix-template=${role_name}$rank/${local_rank}@${hostname} $$rank ${other} ${rank: "
    )
    tagged = roundel.run(template, "--role", "r", "-H", "localhost:1,127.0.0.2:1", *BOTH_STREAMS)
    assert sorted(tagged.stdout.splitlines()) == [
        f"r0/0@{socket.gethostname()} $rank ${{other}} ${{rank: out 0",
        "r1/0@127.0.0.2 $rank ${other} ${rank: out 1",
    ]


@pytest.mark.parametrize(
    ("flags", "stdout", "stderr"),
    [
        (["--local_ranks_filter=1"], [1, 3], [1, 3]),
        (["-r", 3], [], []),
        (["-r", "0:1,1:2"], [1, 3], [0, 2]),
        (["--redirects=3", "--tee=2", "--local-ranks-filter=0"], [], [0, 2]),
    ],
)
def test_filters_go_by_local_rank_and_the_files_get_everything(roundel, tmp_path, flags, stdout, stderr):
    result = roundel.run("--log_dir", "logs", *flags, "-H", "localhost:2,127.0.0.2:2", *BOTH_STREAMS)
    assert sorted(result.stdout.splitlines()) == [f"[{rank}]<stdout>:out {rank}" for rank in stdout]
    assert sorted(result.stderr.splitlines()) == [f"[{rank}]<stderr>:err {rank}" for rank in stderr]
    for rank in range(4):
        assert (tmp_path / "logs" / f"rank.{rank}" / "stderr").read_text().endswith(f":err {rank}\n")


def test_the_verdict_quotes_a_rank_that_the_filter_hides(roundel):
    fail = "[ $RANK = 0 ] || { echo no labels >&2; exit 3; }"
    result = roundel.run("--local-ranks-filter", 0, "--nproc-per-node", 2, "sh", "-c", fail, status=3)
    assert result.lines(1, "stderr") == []
    assert "  | no labels\n" in result.verdict


def recording(contents, then):
    """A command whose last rank says where its error file is, and writes it."""
    script = f"""[ $((RANK + 1)) = $WORLD_SIZE ] || exit 0
        printf %s "$0" > "$TORCHELASTIC_ERROR_FILE"; echo "$TORCHELASTIC_ERROR_FILE"; {then}"""
    return ["sh", "-c", script, contents]


def test_a_recorded_error_is_in_the_verdict_and_the_result_and_its_file_is_removed(anywhere):
    launcher, (a, b, _) = anywhere
    command = recording(RECORD, "seq 50 >&2; exit 1")
    result = launcher.run("--result-file", "result.json", "-H", f"{a}:1,{b}:1", *command, status=1)
    quoted = "".join(f"  | {line}\n" for line in TRACEBACK.splitlines())
    assert f"  | 50\n  it recorded this error:\n{quoted}" in result.verdict
    cause = json.loads((launcher.directory / "result.json").read_text())["cause"]
    assert cause["recorded_error"] == {"message": "ValueError: no labels", "traceback": TRACEBACK}
    assert not Path(result.lines(1)[0]).exists()


@pytest.mark.parametrize(
    ("contents", "quoted"),
    [('{"message": "disk full"}', "disk full"), ('{"message": {"mess', '{"message": {"mess'), ("[1]", "[1]")],
)
def test_an_error_file_in_another_form_is_still_shown(roundel, contents, quoted):
    verdict = roundel.run("-np", 1, *recording(contents, "exit 1"), status=1).verdict
    assert verdict.endswith(f"  it recorded this error:\n  | {quoted}\n")


def test_a_restarted_worker_does_not_inherit_the_error_of_the_last(roundel, tmp_path):
    script = '[ $TORCHELASTIC_RESTART_COUNT = 1 ] || echo stale > "$TORCHELASTIC_ERROR_FILE"; exit 1'
    (tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(tmp_path / "tmp")}
    result = roundel.run("--max-restarts", 1, "-np", 1, "sh", "-c", script, env=env, status=1)
    assert "(restart 1 of 1)" in result.verdict
    assert "stale" not in result.verdict
    assert os.listdir(tmp_path / "tmp") == []


@pytest.mark.parametrize("victim", ["launcher", "agent", "keeper"])
def test_no_error_file_outlasts_a_job_that_is_killed(roundel, tmp_path, victim):
    (tmp_path / "tmp").mkdir()
    job = roundel.start("-np", 1, *recording(RECORD, "exec sleep 600"), env={"TMPDIR": str(tmp_path / "tmp")})
    job.wait_for(".json")
    assert len(os.listdir(tmp_path / "tmp")) == 1
    {"launcher": job.launcher, "agent": job.agent(0), "keeper": job.parent_of(job.agent(0))}[victim].kill()
    job.wait(linger=10)
    assert os.listdir(tmp_path / "tmp") == []


def test_an_error_file_that_the_user_has_named_is_the_users(roundel, tmp_path):
    env = {"TORCHELASTIC_ERROR_FILE": str(tmp_path / "mine.json")}
    roundel.run("-np", 1, *recording(RECORD, "exit 1"), env=env, status=1)
    assert (tmp_path / "mine.json").read_text() == RECORD
