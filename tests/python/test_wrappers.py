"""Python below a wrapper that clears the variables."""

import sys

from harness import Job, program

WORKER = """
import os, subprocess, sys
import roundel.numpy as hvd

def ask_helper():
    source = "import roundel.numpy as hvd; hvd.init(); print('helper', hvd.size())"
    subprocess.run([sys.executable, "-c", source], env={"PYTHONPATH": os.pathsep.join(sys.path)}, check=True)

ask_helper()
hvd.init()
ask_helper()
print(hvd.size(), os.environ["RANK"], os.environ["CUDA_VISIBLE_DEVICES"], "PASSWORD" in os.environ)
"""


def test_a_worker_gets_the_jobs_variables_back_and_its_helpers_run_alone(roundel):
    wrapper = ["env", "-i", f"PYTHONPATH={':'.join(sys.path)}"]
    env = {"CUDA_VISIBLE_DEVICES": "-1", "PASSWORD": "secret"}
    result = roundel.run("-np", 2, *wrapper, sys.executable, "-c", WORKER, env=env)
    for rank in range(2):
        assert result.lines(rank) == ["helper 1", "helper 1", f"2 {rank} -1 False"]
        # Before its parent has joined, it may be the program, below a wrapper that imports Roundel.
        assert sum("this process runs alone" in line for line in result.lines(rank, "stderr")) == 1
    assert result.stderr.count("\n") == 3


def test_below_torchrun_they_say_that_they_run_alone(tmp_path, request):
    flags = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    worker = ["--no-python", "env", "-i", str(program("hello_c"))]
    command = [sys.executable, "-m", "torch.distributed.run", *flags, *worker]
    torchrun = Job(command, env={}, cwd=tmp_path, logs=tmp_path, cluster=None, streams={})
    request.addfinalizer(torchrun.kill)
    assert torchrun.wait(120).stderr.count("runs alone, as a job of one: torchrun has started it") == 2
