"""Workers' output: whole tagged lines, nothing lost, and no harm from a reader that is slow or gone."""

import os
import re
import select
import subprocess
import time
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
    job = roundel.start("--grace-period", 0.5, "-np", 1, "yes", stdout=write_end)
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


def test_empty_lines_from_many_hosts_cost_a_slow_reader_little_memory(roundel):
    read_end, write_end = os.pipe()
    hosts = ",".join(f"127.0.0.{number}" for number in range(1, 9))
    script = "yes '' | head -n 1100000"
    job = roundel.start("-prefix-timestamp", "-H", hosts, "sh", "-c", script, stdout=write_end)
    os.close(write_end)
    with open(read_end, "rb") as reader:
        lines = sum(reader.read(1 << 20).count(b"\n") for _ in range(100))
        assert peak_megabytes(job.launcher.pid) < 70
        lines += sum(block.count(b"\n") for block in iter(lambda: reader.read(1 << 20), b""))
    assert (job.wait().status, lines) == (0, 8 * 1_100_000)


def test_a_character_split_across_reads_stays_whole_beside_other_ranks(roundel):
    source = r"""
        import fcntl, os, termios
        if os.environ["RANK"] == "0":
            os.write(1, b"caf\xc3")
            while fcntl.ioctl(1, termios.FIONREAD, bytes(4)) != bytes(4):
                os.sched_yield()
            open("half written", "w").close()
            open("finish").read()
            os.write(1, b"\xa9\n")
        else:
            open("half written").read()
            print("between")
    """
    for name in ("half written", "finish"):
        os.mkfifo(roundel.directory / name)
    job = roundel.start("-np", 2, *python(source))
    job.wait_for("between")
    (roundel.directory / "finish").write_text("")
    assert job.wait().stdout == "[1]<stdout>:between\n[0]<stdout>:café\n"


def test_ranks_that_crash_in_mid_line_lose_nothing(anywhere):
    launcher, (a, b, _) = anywhere
    script = """printf "last words of $RANK" >&2; echo ready; exec sleep 600"""
    job = launcher.start("-H", f"{a}:8,{b}:8", "sh", "-c", script)
    job.wait_for("ready", count=16)
    for worker in [process for process in job.processes() if "HOROVOD_RANK" in process.environment]:
        worker.kill()
    result = job.wait()
    assert result.status == 137
    assert [result.lines(rank, "stderr") for rank in range(16)] == [[f"last words of {r}"] for r in range(16)]


def test_a_progress_bar_shows_each_state_as_it_comes(anywhere):
    launcher, (a, _, _) = anywhere
    os.mkfifo(launcher.directory / "step")
    script = r"[ $RANK = 0 ] || { printf '\r10%%'; cat step; printf '\r20%%'; cat step; echo; }"
    job = launcher.start("-H", f"{a}:2", "sh", "-c", script)
    for state in ("10%", "20%"):
        job.wait_for(state)
        (launcher.directory / "step").write_text("")
    assert job.wait().stdout == "[1]<stdout>:\r[1]<stdout>:10%\r[1]<stdout>:20%\n"


def test_a_bar_gives_way_to_another_ranks_line(roundel):
    for rank in (0, 1):
        os.mkfifo(roundel.directory / f"go{rank}")
    script = r"if [ $RANK = 0 ]; then printf '\r10%%' >&2; cat go0; printf '\r20%%\n' >&2; else cat go1; fi"
    job = roundel.start("-np", 2, "sh", "-c", script, stderr=subprocess.STDOUT)
    job.wait_for("10%")
    (roundel.directory / "go1").write_text("line\n")
    job.wait_for("line")
    (roundel.directory / "go0").write_text("")
    assert job.wait().stdout == "[0]<stderr>:\r[0]<stderr>:10%\r[1]<stdout>:line\n[0]<stderr>:20%\n"


def test_a_timestamp_is_the_local_time_as_asctime_gives_it(roundel):
    before = int(time.time())
    stdout = roundel.run("-prefix-timestamp", "-np", 1, "echo", "hello", env={"TZ": "EAST-5"}).stdout
    stamps = [
        time.asctime(time.gmtime(second + 5 * 3600)) for second in range(before - 1, int(time.time()) + 1)
    ]
    assert stdout in [f"{stamp}[0]<stdout>:hello\n" for stamp in stamps]


def test_log_files_get_each_ranks_lines_and_survive_a_restart(anywhere):
    launcher, (a, b, _) = anywhere
    for attempt in ("first", "second", "third"):
        script = rf"printf '{attempt}\r\n\377'; echo err >&2"
        result = launcher.run("--output-filename", "new/logs", "-H", f"{a}:10,{b}", "sh", "-c", script)
    logs = launcher.directory / "new" / "logs"
    assert result.lines(10, "stderr") == ["err"]
    assert sorted(os.listdir(logs)) == [f"rank.{rank:02}" for rank in range(11)]
    assert (logs / "rank.10" / "stderr").read_text() == "[10]<stderr>:err\n"
    for name, attempt in {"stdout.1": b"first", "stdout.2": b"second", "stdout": b"third"}.items():
        assert (logs / "rank.03" / name).read_bytes() == b"[3]<stdout>:%s\r\n[3]<stdout>:\xff\n" % attempt


def test_a_log_folder_that_cannot_be_made_fails_the_job_before_it_starts(roundel):
    (roundel.directory / "logs").touch()
    result = roundel.run("--output-filename", "logs", "-np", 1, "echo", "started", status=125)
    assert result.stdout == ""
    assert "cannot create the folder 'logs/rank.0' for --output-filename: Not a directory" in result.stderr


def test_a_log_file_that_fills_up_is_reported_and_the_job_goes_on(roundel):
    folder = roundel.directory / "logs" / "rank.0"
    folder.mkdir(parents=True)
    (folder / "stdout").symlink_to("/dev/full")
    result = roundel.run("--output-filename", "logs", "-np", 1, "seq", 99999)
    assert len(result.lines(0)) == 99999
    assert result.stderr.count("cannot write to logs/rank.0/stdout: No space left on device") == 1
