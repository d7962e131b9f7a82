"""bench/predict takes its parameters from the probe of the links, and never from Roundel's own times."""

import json
import subprocess
import sys

import pytest

from comparison.build_folder import ROOT, bench_program
from simulator.predictions import beside_measurement

PROBED = {
    "latency_seconds": 1e-3,
    "message_cpu_seconds": 20e-6,
    "stream_bytes_per_second": 3e9,
    "total_bytes_per_second": 3e9,
    "copy_bytes_per_second": 30e9,
    "cores": 2,
}


def delayed_case(seconds, **changes):
    rows = [
        {"form": "in-place/rewritten", "bytes": size, "median_seconds": {"roundel": seconds}}
        for size in (8, 16 << 20)
    ]
    return {
        "name": "delayed",
        "layout": {"hosts": 16, "slots": 1},
        "conditions": PROBED | changes,
        "rows": rows,
    }


def predicted(case):
    return [row["predicted"] for row in beside_measurement(case)]


def test_prediction_follows_the_probe_alone():
    small, large = predicted(delayed_case(1))
    assert predicted(delayed_case(7)) == [small, large]
    # Two hops, and at most all of 96 messages on two cores.
    assert 2e-3 < small < 2e-3 + 96 * 20e-6 / 2
    assert predicted(delayed_case(1, latency_seconds=2e-3))[0] == pytest.approx(small + 2e-3, rel=0.01)
    # The tensor crosses the network 30 times.
    assert 1 < large / (30 * (16 << 20) / 3e9) < 1.25


@pytest.mark.parametrize(
    ("cases", "status", "words"), [([delayed_case(1)], 0, "inline, 2 rounds"), ([], 1, "lacks 'delayed'")]
)
def test_command_prints_a_table_or_what_is_missing(tmp_path, cases, status, words):
    (results := tmp_path / "results.json").write_text(json.dumps({"cases": cases}))
    command = [sys.executable, ROOT / "bench/predict", results]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert done.returncode == status
    assert words in done.stdout + done.stderr


@pytest.mark.parametrize(
    "options",
    ["--hosts 16", "--hosts 1x8", "--sizes 1MB", "--sizes 0", "--latency 1ms", "--cores", "--host 2x1"],
)
def test_simulate_refuses_a_mistaken_option(options):
    command = [bench_program("simulate"), *options.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert (done.returncode, done.stdout) == (2, "")
    assert "see simulate --help" in done.stderr
