"""`roundel bench` and its worker time and check every operation. No speed is asserted."""

import shutil
import subprocess
from collections import namedtuple

import pytest

from harness import BUILD, ROUNDEL, program

Row = namedtuple("Row", "size count type op time algorithm bus wrong")

OPERATIONS = ["allreduce", "allgather", "broadcast", "alltoall", "reducescatter"]
THREE_RANKS = ["-np", 3, "-H", "localhost:2,127.0.0.2:1"]


def bench(roundel, hosts, options, **how):
    return roundel.run(*hosts, *options.split(), subcommand="bench", **how)


def tables(result):
    """The rows under each operation's heading."""
    found = {}
    for line in result.stdout.splitlines():
        if " buffers" in line:
            rows = found[line.split()[1].rstrip(":")] = []
        elif not line.startswith("#"):
            size, count, dtype, op, *figures, wrong = line.split()
            rows.append(Row(int(size), int(count), dtype, op, *map(float, figures), int(wrong)))
    return found


def alone(*options):
    return subprocess.run([program("roundel-bench"), *options], capture_output=True, text=True, timeout=30)


@pytest.mark.parametrize("hosts", [THREE_RANKS, ["-np", 7]], ids=["2+1", "7"])
@pytest.mark.parametrize("buffers", ["", "--shared-buffers"])
def test_every_operation_type_and_reduction_comes_out_right(roundel, hosts, buffers):
    everything = "--operation all --type all --reduction all --root 2"
    found = tables(
        bench(roundel, hosts, f"{everything} --min-bytes 30K --max-bytes 30K --iterations 1 {buffers}")
    )
    # Of 13 types, bool has no average, and adasum is for allreduce of the 4 floating ones.
    assert {operation: len({(row.type, row.op) for row in rows}) for operation, rows in found.items()} == {
        "allreduce": 13 * 5 - 1 + 4,
        "allgather": 13,
        "broadcast": 13,
        "alltoall": 13,
        "reducescatter": 13 * 5 - 1,
        "barrier": 1,
    }
    assert {row.wrong for rows in found.values() for row in rows} == {0}


def test_bandwidths_follow_from_size_time_and_ranks(roundel):
    result = bench(roundel, THREE_RANKS, "--operation all --min-bytes=3M --max-bytes=3MiB")
    assert "# allgather: 3 ranks on 2 hosts, out of place, ordinary buffers" in result.stdout.splitlines()
    for operation, factor in zip(OPERATIONS, [4 / 3, 2 / 3, 1, 2 / 3, 2 / 3], strict=True):
        [row] = tables(result)[operation]
        assert (row.size, row.count) == (3 << 20, 3 << 18)
        assert row.algorithm == pytest.approx(row.size / row.time / 1000, abs=0.002, rel=0.001)
        assert row.bus == pytest.approx(row.algorithm * factor, abs=0.002)


def test_sizes_are_rounded_to_whole_blocks_and_not_repeated(roundel):
    options = "--operation allreduce,alltoall --min-bytes 1 --max-bytes 300 --factor 4 --iterations 2"
    found = tables(bench(roundel, THREE_RANKS, options))
    assert [row.size for row in found["allreduce"]] == [4, 16, 64, 256]
    assert [row.size for row in found["alltoall"]] == [12, 60, 252]


def test_results_in_place_are_right_though_the_timed_calls_overflow(roundel):
    options = "--operation allreduce,broadcast --type int8,float16 --in-place --max-bytes 8 --iterations 50"
    result = bench(roundel, ["-np", 2], options)
    assert "# allreduce: 2 ranks on 1 host, in place, ordinary buffers" in result.stdout.splitlines()
    assert [row.wrong for rows in tables(result).values() for row in rows] == [0] * 4


@pytest.mark.parametrize(
    "options",
    [*(f"--operation {name}" for name in OPERATIONS), "--in-place", "--reduction average"],
)
def test_one_wrong_element_on_another_rank_is_shown_and_fails_the_job(roundel, options):
    sabotage = {
        "LD_PRELOAD": str(BUILD / "tests" / "lib" / "libsabotage.so"),
        "SABOTAGE": "roundel-bench:last-element",
    }
    sizes = "--min-bytes 8K --max-bytes 16K --iterations 2"
    result = bench(roundel, ["-np", 2], f"{options} {sizes}", env=sabotage, status=1)
    assert [row.wrong for rows in tables(result).values() for row in rows] == [1, 1]
    assert result.lines(1, "stderr") == ["roundel-bench: wrong elements on rank 1: 2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size 8", "unknown option '--size'"),
        ("--type", "--type needs a value"),
        ("--type float", "--type has no 'float'; choose from uint8, "),
        ("--operation allreduce,", "--operation has no ''"),
        ("--min-bytes 1MB", "--min-bytes takes a size"),
        ("--min-bytes 0", "--min-bytes takes a size"),
        ("--max-bytes 99999999999G", "--max-bytes takes a size"),
        ("--min-bytes 2K --max-bytes 1K", "--max-bytes (1024) is less than --min-bytes (2048)"),
        ("--factor 1", "--factor takes a whole number from 2"),
        ("--iterations -1", "--iterations takes a whole number from 1"),
        ("--root 1", "--root is 1, but the last rank is 0"),
        ("--type int32 --reduction adasum", "adasum needs a floating type"),
        ("--operation allgather --in-place", "--in-place is for allreduce and broadcast, not allgather"),
    ],
)
def test_a_bad_option_is_refused_before_anything_runs(roundel, options, message):
    done = alone(*options.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    result = bench(roundel, ["-np", 1], options, status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--root 3", "--root is 3, but the last rank is 2"),
        ("--opration all", "unknown option '--opration'; did you mean --operation?"),
        ("allgather", "`roundel bench` takes options only, not 'allgather'; --help lists them"),
    ],
)
def test_a_mistake_is_reported_once_for_all_ranks(roundel, options, message):
    assert bench(roundel, THREE_RANKS, options, status=2).stderr == f"roundel: {message}\n"


def test_help_needs_no_job(roundel):
    done = alone("--type", "int8", "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert "--shared-buffers" in done.stdout
    text = bench(roundel, [], "--help").stdout
    assert [flag for flag in ("--shared-buffers", "--hostfile", "--port-range") if flag not in text] == []


def test_with_no_hosts_two_workers_run_here(roundel):
    assert "# allreduce: 2 ranks on 1 host," in bench(roundel, [], "--max-bytes 8").stdout


def test_the_table_is_all_that_is_printed(anywhere):
    launcher, hosts = anywhere
    result = bench(launcher, ["--factor", 1024, "-H", f"{hosts[0]}:2,{hosts[1]}"], "--max-bytes 8M")
    assert result.stdout.startswith("#\n# allreduce: 3 ranks on 2 hosts,")
    rows = tables(result)["allreduce"]
    assert [(row.size, row.wrong) for row in rows] == [(8, 0), (8 << 10, 0), (8 << 20, 0)]
    assert result.stderr == ""


def test_the_hosts_need_not_have_the_working_directory(ssh, cluster):
    (ssh.directory / "here").mkdir()
    with cluster.hidden("h2", ssh.directory):
        result = bench(ssh, ["-H", "h1,h2"], "--max-bytes 8", cwd=ssh.directory / "here")
    assert [row.wrong for row in tables(result)["allreduce"]] == [0]


def test_each_host_runs_the_worker_beside_its_own_roundel(ssh, cluster):
    folder = ssh.directory / "elsewhere" / "bin"
    folder.mkdir(parents=True)
    shutil.copy(ROUNDEL, folder)
    hosts = ["--remote-path", folder, "-H", "localhost,h1"]
    verdict = bench(ssh, hosts, "--max-bytes 8", status=125).verdict
    assert f"cannot run {folder}/roundel-bench on h1: No such file or directory; it comes with" in verdict

    shutil.copy(program("roundel-bench"), folder)
    (folder.parent / "lib").symlink_to(BUILD / "lib")
    with cluster.hidden("h1", ROUNDEL.parent):
        assert "2 ranks on 2 hosts" in bench(ssh, hosts, "--max-bytes 8").stdout
