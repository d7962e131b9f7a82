"""Jobs on the back end of torch.distributed: how they get it, what they report, and how they end."""

import json
import signal
import sys
import textwrap

import pytest
import torch

from harness.waiting import wait_until

IS_OLD = torch.__version__ < "2.16"
PRELUDE = """
import os, signal, sys, threading, time, torch, torch.distributed as dist
from datetime import timedelta
rank = int(os.environ["RANK"])
ones = torch.ones(2)
"""
TWO_HOSTS = ("-H", "localhost:2,127.0.0.2:1")


def program(source):
    return (sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(source))


def test_the_flag_replaces_whichever_back_end_a_script_names_but_not_in_its_children(roundel):
    names = ["gloo", "nccl", "cpu:gloo,cuda:nccl", None, *([] if IS_OLD else ["mpi"])]
    source = f"""
        for name in {names}:
            dist.init_process_group(name)
            for group in (dist.group.WORLD, dist.new_group(backend="gloo")):
                total = ones.clone()
                dist.all_reduce(total, group=group)
                print(group._get_backend(torch.device("cpu")).name(), total.tolist(), dist.get_rank(group))
            assert name is None or dist.get_backend() == name
            dist.destroy_process_group()
        assert "ROUNDEL_TORCH_BACKEND" not in os.environ
    """
    result = roundel.run("-np", 2, "--torch-backend", "roundel", *program(source))
    assert result.lines(1) == ["roundel [2.0, 2.0] 1"] * 2 * len(names)
    assert result.verdict == ""


def test_without_the_flag_gloo_stays_and_nothing_is_loaded_for_it(roundel):
    source = """
        dist.init_process_group("gloo")
        print(dist.group.WORLD._get_backend(torch.device("cpu")).name(), "roundel._native" in sys.modules)
        dist.destroy_process_group()
        dist.init_process_group("roundel", store=dist.HashStore(), rank=0, world_size=2)
    """
    result = roundel.run("-np", 1, *program(source), env={"GLOO_SOCKET_IFNAME": "lo"}, status=1)
    assert result.lines(0) == ["gloo False"]
    assert "was given rank 0 of 2, but this worker is rank 0 of 1. Let `roundel run -np 2`" in result.verdict


def test_beside_gloo_the_first_group_must_have_all_ranks(roundel):
    source = """
        dist.init_process_group("gloo")
        try:
            dist.new_group([0], backend="roundel")
        except ValueError as error:
            print(error)
        dist.all_reduce(ones, group=dist.new_group(backend="roundel"))
        print(ones.tolist())
        dist.destroy_process_group()
    """
    refusal, total = roundel.run("-np", 2, *program(source), env={"GLOO_SOCKET_IFNAME": "lo"}).lines(0)
    assert "must have all ranks" in refusal
    assert total == "[2.0, 2.0]"


@pytest.mark.skipif(IS_OLD, reason="this PyTorch's flight recorder takes no back end from Python")
def test_the_flight_recorder_records(roundel):
    source = """
        import pickle
        dist.init_process_group("gloo")
        dist.all_reduce(ones)
        trace = pickle.loads(torch._C._distributed_c10d._dump_fr_trace(backend="roundel"))
        print([entry["profiling_name"] for entry in trace["entries"]])
    """
    flags = ("--torch-backend", "roundel")
    assert roundel.run("-np", 1, *flags, *program(source)).lines(0) == ["['roundel:all_reduce']"]


def test_ranks_go_on_among_themselves_after_one_has_ended(roundel):
    source = """
        import atexit
        atexit.register(print, "ended")
        dist.init_process_group("roundel")
        rest = dist.new_group([1, 2])
        if rank == 0:
            dist.irecv(ones, 2)
            threading.Thread(target=dist.recv, args=[ones, 1], daemon=True).start()
            dist.send(ones, 1)
        else:
            if rank == 1:
                dist.recv(ones, 0)
            while rank == 1 and not os.path.exists("go"):
                time.sleep(0.02)
            dist.all_reduce(ones, group=rest)
            dist.send(ones, 2) if rank == 1 else dist.recv(ones, 1)
            if rank == 2:
                dist.send(ones, 0)
            print(ones.tolist())
    """
    job = roundel.start(*TWO_HOSTS, *program(source))
    job.wait_for("ended", timeout=60)
    (roundel.directory / "go").touch()
    result = job.wait()
    assert result.status == 0, result
    assert result.lines(2) == ["[2.0, 2.0]", "ended"]
    assert result.verdict == ""


@pytest.mark.parametrize(
    ("ending", "status", "told"),
    [
        ("raise ValueError('no labels')", 1, "rank 1"),
        ("sys.exit(3)", 3, "rank 1"),
        ("sys.exit(0)", 1, "rank 1: has destroyed the group, or is exiting"),
    ],
)
def test_a_rank_that_ends_early_fails_the_others_at_once(roundel, ending, status, told):
    source = f"""
        dist.init_process_group("roundel")
        try:
            if rank == 1:
                {ending}
            dist.all_reduce(ones)
        finally:
            dist.destroy_process_group()
    """
    result = roundel.run("-np", 2, *program(source), status=status)
    assert told in "\n".join(result.lines(0, "stderr"))
    if ending != "sys.exit(0)":
        assert f"rank 1 on localhost exited with status {status}" in result.verdict


def test_a_kill_in_training_is_named_by_backward(roundel):
    source = """
        dist.init_process_group("roundel")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for step in range(3):
            loss = model(ones).sum()
            if (rank, step) == (1, 2):
                os.kill(os.getpid(), signal.SIGKILL)
            loss.backward()
    """
    result = roundel.run("-np", 2, *program(source), status=128 + signal.SIGKILL)
    assert "failed: rank 1 on localhost was killed by SIGKILL" in "\n".join(result.lines(0, "stderr"))


def test_a_hang_shows_in_status_and_timeline_and_times_out_with_the_missing_rank(roundel, tmp_path):
    source = """
        dist.init_process_group("roundel")
        short = dist.new_group(timeout=timedelta(seconds=4))
        dist.all_reduce(ones)
        dist.send(ones, 1) if rank == 0 else dist.recv(ones, 0)
        print("ready")
        dist.broadcast(ones, 0, short) if rank == 0 else signal.pause()
    """
    timeline = tmp_path / "timeline.json"
    job = roundel.start("-np", 2, "--timeline-filename", timeline, *program(source))
    job.wait_for("ready", count=2, timeout=60)

    def status():
        return roundel.run("--job", job.launcher.pid, subcommand="status").stdout

    wait_until(lambda: "now in broadcast #1 of group '1'" in status(), status)
    result = job.wait()
    assert result.status != 0
    error = "\n".join(result.lines(0, "stderr"))
    assert "s for rank 1 on localhost, so its timeout on rank 0 has run out" in error
    assert "Its last operation was receive from rank 0 with tag 0 in group 'default_pg'" in result.verdict
    names = {event.get("args", {}).get("name") or event["name"] for event in json.loads(timeline.read_text())}
    assert {"group default_pg", "ALLREDUCE", "send to rank 1", "SEND"} <= names


def test_a_restarted_job_has_its_groups_again(roundel):
    source = """
        dist.init_process_group("roundel")
        if rank == 1 and not os.path.exists("failed"):
            open("failed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(ones)
        print(ones.tolist())
    """
    assert roundel.run("-np", 2, "--max-restarts", 1, *program(source)).lines(0) == ["[2.0, 2.0]"]
