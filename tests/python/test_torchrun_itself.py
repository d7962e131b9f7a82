"""The same script under PyTorch's torchrun and under `roundel run`."""

import json
import os
import sys

from harness import BUILD, Job

# With no import of PyTorch, which takes seconds.
SHOW = """
import json, os, sys
with open(f"{sys.argv[1]}.{os.environ['RANK']}", "w") as file:
    json.dump({**os.environ, "words": " ".join(sys.orig_argv[1:-1]), "python": sys.executable}, file)
"""

FAIL = """
import atexit, os, sys
from torch.distributed.elastic.multiprocessing.errors import record

@record
def train():
    raise ValueError("batch 812 has no labels")

atexit.register(print, "shutting down\\n" * 20, file=sys.stderr)
train()
"""


def test_workers_get_every_variable_that_torchrun_sets(roundel, tmp_path, request):
    (tmp_path / "show.py").write_text(SHOW)
    flags = ["--nnodes=1", "--nproc_per_node=2", "--role=trainer", "--max-restarts=3", "--rdzv-id=run7"]
    flags += [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "--log-dir=logs",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *flags, "show.py", "theirs"]
    torchrun = Job(command, env={}, cwd=tmp_path, logs=tmp_path, cluster=None, streams={})
    request.addfinalizer(torchrun.kill)
    assert torchrun.wait().status == 0, torchrun.output()
    roundel.run(*flags, "show.py", "ours", env={"ROUNDEL_PYTHON": sys.executable})

    for rank in range(2):
        theirs, ours = (json.loads((tmp_path / f"{who}.{rank}").read_text()) for who in ("theirs", "ours"))
        added = {name for name, value in theirs.items() if os.environ.get(name) != value}
        assert {"ROLE_WORLD_SIZE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE"} <= added
        assert added - ours.keys() == set()
        by_design = {
            "MASTER_PORT",
            "OMP_NUM_THREADS",
            "TORCHELASTIC_ERROR_FILE",
            "TORCHELASTIC_USE_AGENT_STORE",
        }
        compared = added - by_design - {"ROUNDEL_TEST_JOB"}
        assert {name: ours[name] for name in compared} == {name: theirs[name] for name in compared}


def test_the_packages_command_runs_a_script_under_its_own_python(tmp_path, request):
    (tmp_path / "show.py").write_text(SHOW)
    entry = (
        f"import sys; sys.path.append({str(BUILD / 'python' / 'roundel')!r}); import command; command.main()"
    )
    command = [sys.executable, "-c", entry, "run", "show.py", "ours"]
    job = Job(command, env={"PATH": "/usr/bin:/bin"}, cwd=tmp_path, logs=tmp_path, cluster=None, streams={})
    request.addfinalizer(job.kill)
    assert job.wait().status == 0, job.output()
    assert json.loads((tmp_path / "ours.0").read_text())["python"] == sys.executable


def test_the_exception_that_record_writes_is_the_verdict(roundel, tmp_path):
    (tmp_path / "fail.py").write_text(FAIL)
    env = {"PYTHON_EXEC": sys.executable}
    verdict = roundel.run("--result-file", "result.json", "fail.py", env=env, status=1).verdict
    assert "  it recorded this error:\n  | Traceback (most recent call last):\n" in verdict
    assert verdict.endswith("  | ValueError: batch 812 has no labels\n")
    error = json.loads((tmp_path / "result.json").read_text())["cause"]["recorded_error"]
    assert error["message"] == "ValueError: batch 812 has no labels"
    assert 'fail.py", line 7, in train' in error["traceback"]
