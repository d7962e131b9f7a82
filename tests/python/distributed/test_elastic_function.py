"""rd.elastic and rd.State. The workers compare their own results, and print what they have found."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.timeout(400)  # Each new worker takes seconds to import PyTorch.
needs_fsdp2 = pytest.mark.skipif(torch.__version__ < "2.16", reason="FSDP2 on the CPU")
HERE = Path(__file__).parent
A, B, C, D = (f"127.0.0.{number}" for number in range(1, 5))


def worker(name, *words):
    return (sys.executable, HERE / f"{name}_worker.py", *words)


def starts(result, rank):
    """The step at which each call began, in the run that was disturbed."""
    lines = result.lines(rank)
    return [int(line.split()[-1]) for line in lines[: lines.index("again")] if line.startswith("from step")]


def test_ddp_ends_in_the_same_bits_and_uses_no_more_after_many_recoveries(roundel):
    faults = [
        "abort:2:0:init",
        "kill:0:1:backward",
        "kill:2:3:update",
        "abort:1:4:evaluation",
        "abort:0:16:end",
    ]
    faults += [f"abort:{step % 3}:{step}:backward" for step in range(5, 15)]
    flags = ("-np", 3, "--spares", 1, "-H", f"{A}:2,{B}:1,{C}:1")
    result = roundel.run(*flags, *worker("replicated", "steps=16", *faults), timeout=300)
    assert result.stdout.count("same bits") == 3
    assert "Traceback" not in result.stderr
    assert "roundel:" not in "".join(result.lines(1, "stderr"))
    assert starts(result, 1)[-12:] == [*range(4, 15), 16]
    lines = result.lines(1)
    usage = [list(map(int, line.split()[1:])) for line in lines[: lines.index("again")] if "usage" in line]
    # Descriptors, threads, shared segments and objects. For an old PyTorch, finished work is kept a while.
    slacks = (2, 2, 2, 100 if torch.__version__ >= "2.8" else 5000)
    for early, late, slack in zip(usage[-8], usage[-1], slacks, strict=True):
        assert late <= early + slack, usage


@needs_fsdp2
def test_fsdp_hsdp_and_tensor_parallel_shards_end_in_the_same_bits(roundel):
    faults = ["kill:0:1:backward", "abort:3:2:update", "abort:2:3:end"]
    flags = ("-np", 4, "--min-np", 4, "-H", f"{A}:2,{B}:2")
    result = roundel.run(*flags, *worker("sharded", "replace", *faults), timeout=300)
    assert result.stdout.count("same bits") == 4
    assert starts(result, 1) == [0, 1, 2, 3]


@needs_fsdp2
def test_shards_are_cut_anew_for_other_sizes_and_ranks_and_for_a_plain_model(roundel):
    def list_hosts(*hosts):
        (roundel.directory / "new").write_text("".join(f"echo {host}:1\n" for host in hosts))
        (roundel.directory / "new").rename(roundel.directory / "discover")

    list_hosts(A, B)
    flags = ("-np", 2, "--min-np", 1, "--max-np", 3, "--host-discovery-script", "sh ./discover")
    reporting = ("sh", "-c", '"$@"; echo "status $?"', "-")
    job = roundel.start(*flags, *reporting, *worker("sharded", "resize", "2,3,2,1,2"))
    # The second mesh of two equals the first, but B has another rank in it.
    for lines, hosts in [(2, (A, B, C)), (5, (B, C)), (7, (C,)), (8, (C, D))]:
        job.wait_for("trained at size", count=lines, timeout=100)
        list_hosts(*hosts)
    result = job.wait(200)
    assert (result.status, result.stdout.count("as one process")) == (0, 2), result
    assert re.findall(r"status (\d+)", result.stdout) == ["0"] * 4


def test_gloo_ends_in_the_same_bits_and_a_survivor_that_is_stuck_is_replaced(roundel):
    faults = [
        "raise:1:0:init",
        "abort:2:0:start",
        "timeout:2:1:evaluation",
        "kill:0:2:backward",
        "hang:1:5:evaluation",
    ]
    flags = ("-np", 3, "--min-np", 3, "-H", f"{A}:1,{B}:2", "--host-timeout", 3)
    result = roundel.run(*flags, *worker("replicated", "backend=gloo", "style=commit", *faults), timeout=380)
    assert result.stdout.count("same bits") == 3
    assert re.search(r"aborted the job: RuntimeError: .*gloo", result.verdict)
    assert re.search(r"rank 1 on \S+ was evicted, since the others had waited \d+ s", result.verdict)
    assert re.findall(r"(?m)^\[(\d)\]<stderr>:.*Traceback", result.stderr) == ["1"]
    assert "KeyError: 'a mistake'" in result.lines(1, "stderr")


@needs_fsdp2
def test_nothing_of_an_earlier_call_reaches_into_the_next(roundel):
    result = roundel.run("-np", 2, "--min-np", 2, *worker("leftovers"), timeout=200)
    assert result.stdout.count("done") == 2


def test_a_newcomer_in_another_elastic_function_is_told_so(roundel):
    script = """if True:
        import os, torch.distributed as dist, roundel.distributed as rd
        rd.elastic(rd.State)()
        rd.elastic(lambda: os._exit(3) if dist.get_rank() == 1 else dist.barrier())()
    """
    job = roundel.start("-np", 2, "--min-np", 2, sys.executable, "-c", script)
    job.wait_for("elastic function number 1, but the job that it joins is in number 2", timeout=100)


@needs_fsdp2
def test_ranks_that_differ_get_clear_errors_in_a_static_job(roundel):
    assert roundel.run("-np", 2, *worker("mistakes", "pair"), timeout=200).stdout.count("done") == 2


@needs_fsdp2
def test_mistakes_and_checkpoints_with_no_launcher(tmp_path):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(worker("mistakes", "alone"), cwd=tmp_path, env=env, check=True, timeout=200)


def test_the_manuals_first_program(roundel):
    manual = (HERE.parents[2] / "docs" / "fault-tolerance.md").read_text()
    source = re.findall(r"(?s)```python\n(.*?)```", manual)[0].replace("< 1000", "< 3")
    roundel.run("-np", 1, sys.executable, "-c", source, timeout=200)
    assert list(torch.load(roundel.directory / "model.pt")) == ["0.weight", "0.bias", "2.weight", "2.bias"]
