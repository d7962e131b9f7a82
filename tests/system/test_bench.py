"""bench/compare runs all three libraries for real, and trusts none of them. No speed is asserted."""

import json
import re
import signal
import statistics
import subprocess
import sys

import pytest

from harness import BUILD, ROOT, Job, wait_until
from harness.needs import need, need_namespaces, need_programs

LIBRARIES = ["roundel", "openmpi", "mpich"]
SABOTAGE = str(BUILD / "tests" / "lib" / "libsabotage.so")


@pytest.fixture
def compare(tmp_path, request):
    need_namespaces()
    need_programs("mpirun.openmpi", "mpirun.mpich", "ip", "tc")
    need((BUILD / "bench" / "time_mpich").exists(), "a build with Debian's Open MPI and MPICH")

    def start(*arguments, env=None):
        command = [sys.executable, ROOT / "bench" / "compare", "--no-setup", *arguments]
        env = {"ROUNDEL_BUILD_DIR": str(BUILD), **(env or {})}
        job = Job(command, env, cwd=tmp_path, logs=tmp_path, cluster=None, streams={})
        request.addfinalizer(job.kill)
        return job

    return start


def measure(compare, tmp_path, cases, sizes, libraries=LIBRARIES, more=()):
    """The text, and each case's JSON by its name."""
    job = compare("--cases", cases, "--sizes", sizes, "--rounds", "1", "--json", "out.json", *more)
    result = job.wait(110, linger=5)
    assert result.status == 0, result
    document = json.loads((tmp_path / "out.json").read_text())
    assert list(document["versions"]) == libraries
    assert [case["name"] for case in document["cases"]] == cases.split(",")
    return result.stdout, {case["name"]: case for case in document["cases"]}


def gauge(case, name):
    return [one["value"] for row in case["rows"] for one in row["gauges"] if one["name"] == name]


@pytest.mark.parametrize(
    ("cases", "rivals", "points"),
    [
        ("allreduce,shared,tcp", LIBRARIES[1:], [4, 2, 4]),
        ("four,2+2,async,shaped", LIBRARIES[1:], [1, 2, 1, 1]),
        ("operations,operations-tcp", LIBRARIES[1:], [8, 8]),
        ("start,no-op", ["openmpi"], [1, 1]),
        pytest.param("delayed", LIBRARIES[1:], [2], marks=pytest.mark.long),
    ],
)
def test_a_race_gives_a_table_and_json_that_agree_with_the_rounds(compare, tmp_path, cases, rivals, points):
    text, measured = measure(compare, tmp_path, cases, "64KiB")
    assert [len(case["rows"]) for case in measured.values()] == points
    for case in measured.values():
        assert f"{case['name']}: {case['title']}" in text
        for row in case["rows"]:
            best = {
                library: min(
                    statistics.median(series["seconds"])
                    for series in case["series"]
                    if (series["library"], series["form"]) == (library, row["form"])
                )
                for library in LIBRARIES
            }
            assert row["median_seconds"] == best
            assert row["ratio"] == pytest.approx(min(map(best.get, rivals)) / best["roundel"])
            assert f" {int(row['ratio'] * 100) / 100:.2f}x" in text
            if row["bytes"]:
                tuned = [jobs[0] for peer in rivals for jobs in case["commands"][peer].values()]
                assert all("MALLOC_MMAP_MAX_=0" in command for command in tuned)


def test_shaped_links_hold_every_library_to_their_rate(compare, tmp_path):
    _, measured = measure(compare, tmp_path, "shaped", "8MiB")
    # A ring sends 12 MiB from each host, of which a burst may pass at once.
    assert min(measured["shaped"]["rows"][0]["median_seconds"].values()) > (11 << 20) * 8 / 1e9


def test_delayed_links_hold_both_bare_sockets_and_a_library_for_a_millisecond(compare, tmp_path):
    need_programs("iptables")
    _, measured = measure(compare, tmp_path, "delayed", "8", ["roundel"], ["--libraries", "roundel"])
    links = measured["delayed"]["conditions"]
    assert links["latency_seconds"] >= 1e-3
    assert min(links.values()) > 0
    assert measured["delayed"]["rows"][1]["median_seconds"]["roundel"] >= 1e-3


def test_busy_cores_set_roundel_beside_its_passive_wait_and_an_mpi_and_are_plotted(compare, tmp_path):
    libraries = ["roundel", "passive", "mpich"]
    _, measured = measure(compare, tmp_path, "busy", "64KiB", libraries, ["--libraries", "mpich"])
    seconds = measured["busy"]["rows"][0]["median_seconds"]
    assert gauge(measured["busy"], "of passive") == [seconds["roundel"] / seconds["passive"]]
    assert measured["busy"]["rows"][0]["ratio"] == seconds["mpich"] / seconds["roundel"]
    plot = [sys.executable, ROOT / "bench" / "plot", "out.json", "plots"]
    assert "| `busy` |" in subprocess.check_output(plot, cwd=tmp_path, text=True, timeout=60)
    assert "Roundel, passive" in (tmp_path / "plots" / "busy.svg").read_text()


def test_a_wrong_result_of_a_rewritten_input_fails_the_timing_program(roundel):
    sabotage = {"LD_PRELOAD": SABOTAGE, "SABOTAGE": "time_roundel:last-element"}
    program = BUILD / "bench" / "time_roundel"
    result = roundel.run("-np", 2, program, "allreduce/in-place/rewritten:1024", env=sabotage, status=1)
    assert "wrong result: 1 of 256" in result.stderr


def test_launchers_are_weighed_as_hosts_and_output_grow(compare, tmp_path):
    _, measured = measure(compare, tmp_path, "hosts,output", "4MiB")
    hosts, output = measured.values()
    assert [row["form"] for row in hosts["rows"]] == [f"{count} hosts" for count in (4, 8, 16, 32, 64)]
    assert "127.0.0.64 " in hosts["commands"]["roundel"]["defaults"][-1]
    assert 1 < gauge(hosts, "launcher")[0] < gauge(hosts, "launcher")[-1]
    assert "--tag-output" in output["commands"]["openmpi"]["tagged"][0]
    assert 0 < gauge(output, "launcher")[0] < 100


def test_a_workers_memory_is_counted_without_its_tensors(compare, tmp_path):
    _, measured = measure(compare, tmp_path, "memory,memory-tcp", "96MiB", LIBRARIES[:1])
    for case in measured.values():
        assert [0 < mebibytes < 64 for mebibytes in gauge(case, "extra memory")] == [True] * 6


def test_a_job_at_rest_is_watched_while_idle_and_while_waiting(compare, tmp_path):
    _, measured = measure(compare, tmp_path, "rest-tcp", "8", LIBRARIES[:1])
    rest = measured["rest-tcp"]
    assert [row["form"] for row in rest["rows"]] == ["idle", "waiting"]
    shares = [100 * one["readings"]["cpu_seconds"][0] / one["seconds"][0] for one in rest["series"]]
    assert gauge(rest, "of a core") == pytest.approx(shares)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda lines: lines, ""),
        (lambda lines: lines[:-1], "the end of rank 1's output is missing"),
        (lambda lines: [lines[1], lines[0], *lines[2:]], "wrong output from rank 0"),
        (lambda lines: [*lines, lines[-1]], "wrong output from rank 1"),
        (lambda lines: [line.replace("[1]", "[0]") for line in lines], "wrong output from rank 0"),
        (lambda lines: [lines[0], lines[1].partition(":")[2], *lines[2:]], "wrong output from rank 0"),
    ],
    ids=["intact", "cut short", "reordered", "repeated", "tagged wrongly", "untagged"],
)
def test_the_check_of_output_accepts_only_what_the_workers_printed(roundel, tmp_path, spoil, complaint):
    program = BUILD / "bench" / "numbered_lines"
    lines = sorted(roundel.run("-np", 2, program, "write", 2, 1000).stdout.splitlines(keepends=True))
    (tmp_path / "output").write_text("".join(spoil(lines)))
    result = roundel.run("-np", 1, program, "check", 2, 1000, "output", status=1 if complaint else 0)
    assert complaint in result.stderr


@pytest.mark.parametrize("operation", ["broadcast", "allgather", "reducescatter", "alltoall"])
def test_one_wrong_element_of_any_operation_fails_the_timing_program(roundel, operation):
    sabotage = {"LD_PRELOAD": SABOTAGE, "SABOTAGE": "time_roundel:last-element"}
    result = roundel.run(
        "-np", 2, BUILD / "bench" / "time_roundel", f"{operation}:1024", env=sabotage, status=1
    )
    assert "wrong result: 1 of " in result.stderr


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("last-element", "wrong result: 1 of 256 elements on rank 1"),
        ("skipped-call", "wrong result: 256 of 256"),
    ],
)
def test_a_wrong_result_from_any_library_ends_the_comparison(compare, tmp_path, library, fault, complaint):
    sabotage = {"LD_PRELOAD": SABOTAGE, "SABOTAGE": f"time_{library}:{fault}"}
    job = compare(
        "--cases", "allreduce", "--sizes", "1KiB", "--rounds", "1", "--json", "out.json", env=sabotage
    )
    result = job.wait(linger=5)
    assert result.status == 1, result
    assert f"time_{library}: {complaint}" in result.stderr
    assert "ratio" not in result.stdout
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize("case", ["allreduce", "tcp"])
def test_stopping_it_stops_the_job_under_way(compare, case):
    job = compare("--cases", case, "--sizes", "64MiB", "--rounds", "100")
    wait_until(
        lambda: any(process.name.startswith("time_") for process in job.processes()), "a timing program"
    )
    job.launcher.send_signal(signal.SIGTERM)
    assert job.wait(linger=5).status == 130


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cases", "gather"], "no case is called 'gather'; choose from allreduce"),
        (["--sizes", "1MB"], "'1MB' is not a size"),
        (["--sizes", "6"], "'6' must be a multiple of 4 B"),
        (["--cases", "tcp", "--libraries", "ompi"], "no library is called 'ompi'; choose from roundel"),
        (["--cases", "start", "--libraries", "mpich"], "start needs all its libraries"),
        (["--rounds", "0"], "'0' is not a whole number from 1 up"),
        (["--json", "absent/out.json"], "cannot write 'absent/out.json'"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_runs(compare, arguments, message):
    result = compare(*arguments).wait()
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_missing_build_says_how_to_make_one(compare, tmp_path):
    result = compare(env={"ROUNDEL_BUILD_DIR": str(tmp_path)}).wait()
    assert result.status == 1
    assert "Run scripts/setup bench." in result.stderr


def test_the_recovery_case_disturbs_a_job_in_every_way(compare, tmp_path):
    text, _ = measure(compare, tmp_path, "recovery", "4MiB", LIBRARIES[:2])
    forms = re.findall(r"(?m)^ *([a-z ]+?)  +[\d.]+ ms", text)
    assert forms == ["kill", "frozen worker", "frozen host", "drain", "join", "join with much state"]


def test_the_cut_off_case_waits_out_the_host_timeout(compare, tmp_path):
    text, _ = measure(compare, tmp_path, "cut-off", "4MiB", LIBRARIES[:2])
    assert re.search(r"(?m)^cut-off host .* \d+ ms +2000 ms", text), text


@pytest.mark.long
def test_commits_are_set_beside_a_plain_loop_and_a_bare_transfer(compare, tmp_path):
    _, measured = measure(compare, tmp_path, "update,sharded-commit", "4MiB", LIBRARIES[:1])
    update, sharded = measured.values()
    assert [row["form"] for row in update["rows"]] == ["update", "commit"]
    assert min(gauge(update, "of the step") + gauge(sharded, "transfers")) > 0
    assert gauge(sharded, "shard") == [pytest.approx(2.1, rel=0.15)]
