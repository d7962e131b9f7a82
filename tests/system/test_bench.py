"""bench/compare runs all three libraries for real, and trusts none of them. No speed is asserted."""

import json
import signal
import statistics
import sys

import pytest

from harness import BUILD, ROOT, Job, wait_until

LIBRARIES = ["roundel", "openmpi", "mpich"]


@pytest.fixture
def compare(tmp_path, request):
    def start(*arguments, env=None):
        command = [sys.executable, ROOT / "bench" / "compare", "--no-setup", *arguments]
        env = {"ROUNDEL_BUILD_DIR": str(BUILD), **(env or {})}
        job = Job(command, env, cwd=tmp_path, logs=tmp_path, cluster=None, stdout=None)
        request.addfinalizer(job.kill)
        return job

    return start


def test_every_case_gives_a_table_and_json_that_agree_with_the_rounds(compare, tmp_path):
    result = compare("--sizes", "8,64KiB", "--rounds", "1", "--json", "out.json").wait(110, linger=5)
    assert result.status == 0, result

    document = json.loads((tmp_path / "out.json").read_text())
    assert list(document["versions"]) == LIBRARIES
    assert [case["name"] for case in document["cases"]] == ["allreduce", "start", "no-op"]
    allreduce = document["cases"][0]
    assert {(row["form"], row["bytes"]) for row in allreduce["rows"]} == {
        (form, size) for form in ("in-place", "out-of-place") for size in (8, 65536)
    }
    for peer in ("openmpi", "mpich"):
        assert all("MALLOC_MMAP_MAX_=0" in command for command in allreduce["commands"][peer].values())

    for case in document["cases"]:
        assert f"{case['name']}: {case['title']}" in result.stdout
        for row in case["rows"]:
            best = {
                library: min(
                    statistics.median(series["seconds"])
                    for series in case["series"]
                    if (series["library"], series["form"], series["bytes"])
                    == (library, row["form"], row["bytes"])
                )
                for library in LIBRARIES
            }
            rival = min(best["openmpi"], best["mpich"]) if case is allreduce else best["openmpi"]
            assert row["median_seconds"] == best
            assert row["ratio"] == pytest.approx(rival / best["roundel"])
            assert f" {int(row['ratio'] * 100) / 100:.2f}x" in result.stdout


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("last-element", "wrong result: 1 of 256 elements on rank 1"),
        ("skipped-call", "wrong result: 256 of 256"),
    ],
)
def test_a_wrong_result_from_any_library_ends_the_comparison(compare, tmp_path, library, fault, complaint):
    sabotage = {
        "LD_PRELOAD": str(BUILD / "tests" / "lib" / "libsabotage.so"),
        "SABOTAGE": f"time_{library}:{fault}",
    }
    job = compare(
        "--cases", "allreduce", "--sizes", "1KiB", "--rounds", "1", "--json", "out.json", env=sabotage
    )
    result = job.wait(linger=5)
    assert result.status == 1, result
    assert f"time_{library}: {complaint}" in result.stderr
    assert "ratio" not in result.stdout
    assert not (tmp_path / "out.json").exists()


def test_stopping_it_stops_the_job_under_way(compare):
    job = compare("--cases", "allreduce", "--sizes", "64MiB", "--rounds", "100")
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
