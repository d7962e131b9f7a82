"""Workers' output: whole tagged lines, nothing lost, and no harm from a reader that is slow or gone."""

import os
import re
import select
from pathlib import Path

from harness import python, wait_until


def test_each_stream_comes_back_tagged_on_its_own_stream(anywhere):
    launcher, (a, b, _) = anywhere
    result = launcher.run("-H", f"{a},{b}", "sh", "-c", r"printf 'out\377\n\nunfinished'; echo err $RANK >&2")
    for rank in (0, 1):
        assert result.lines(rank) == [os.fsdecode(b"out\xff"), "", "unfinished"]
    assert sorted(result.stderr.splitlines()) == ["[0]<stderr>:err 0", "[1]<stderr>:err 1"]


def test_lines_stay_whole_and_in_order_when_every_rank_floods(anywhere):
    launcher, (a, b, _) = anywhere
    source = """
        import os, sys
        rank = os.environ["RANK"]
        sys.stdout.write("".join(f"{rank} {number}\\n" for number in range(50_000)))
        print(rank * 1_000_000)
    """
    result = launcher.run("-H", f"{a}:2,{b}:2", *python(source))
    for rank in range(4):
        expected = [f"{rank} {number}" for number in range(50_000)] + [str(rank) * 1_000_000]
        in_order = result.lines(rank) == expected
        assert in_order, f"rank {rank}'s lines differ"


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_a_slow_reader_holds_the_worker_back_and_loses_nothing(roundel):
    read_end, write_end = os.pipe()
    line = "x" * 999
    job = roundel.start("-np", 1, "sh", "-c", f"yes {line} | head -n 200000", stdout=write_end)
    os.close(write_end)
    with open(read_end, "rb") as reader:
        received = sum(reader.readline() == f"[0]<stdout>:{line}\n".encode() for _ in range(150_000))
        assert peak_megabytes(job.launcher.pid) < 40
        received += sum(1 for _ in reader)
    assert (job.wait().status, received) == (0, 200_000)


def test_a_job_can_be_stopped_while_nobody_reads_its_output(roundel):
    read_end, write_end = os.pipe()
    job = roundel.start("-np", 1, "yes", stdout=write_end)
    with open(read_end, "rb"), open(write_end, "wb") as pipe:
        wait_until(lambda: not select.select([], [pipe], [], 0)[1], "the pipe to fill")
        job.launcher.terminate()
        wait_until(lambda: all(process.name != "yes" for process in job.processes()), "the worker's end", 3)
        assert job.wait(timeout=15).status == 143


def test_a_reader_that_goes_away_ends_the_job(roundel):
    read_end, write_end = os.pipe()
    job = roundel.start("-np", 2, "yes", stdout=write_end)
    os.close(write_end)
    os.close(read_end)
    result = job.wait(timeout=10)
    assert result.status == 141
    assert "cannot write to standard output: its reader has gone" in result.verdict


def test_a_full_disk_is_reported_once_and_the_job_goes_on(roundel):
    with open("/dev/full", "wb") as full:
        result = roundel.start("-np", 2, "sh", "-c", "seq 99999; echo done >&2", stdout=full.fileno()).wait()
    assert (result.status, result.lines(1, "stderr")) == (0, ["done"])
    assert result.verdict.count("No space left on device") == 1
