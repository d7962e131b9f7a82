"""Predicts the case `delayed` from what its probe has measured with bare sockets, and from nothing else."""

import argparse
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from comparison.build_folder import bench_program
from comparison.failure import Failure

# One call from a common start to the last rank's return, which is what the simulator times.
_FORM = "in-place/rewritten"


def simulate(*options: str) -> list[dict[str, Any]]:
    """The rows that build/bench/simulate prints with these options."""
    command = [bench_program("simulate"), "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(done.stderr.strip())
    return [json.loads(line) for line in done.stdout.splitlines()]


def _network_options(probed: Mapping[str, float]) -> list[str]:
    # The probe gives the CPU's time for a message and for a byte. Each end pays half.
    overhead = probed["message_cpu_seconds"] / 2
    figures = {
        "--latency": probed["latency_seconds"] - 2 * overhead,
        "--bandwidth": probed["stream_bytes_per_second"],
        "--overhead": overhead,
        "--socket-bandwidth": 2 * probed["total_bytes_per_second"] / probed["cores"],
        "--copy-bandwidth": probed["copy_bytes_per_second"],
        "--cores": probed["cores"],
    }
    return [word for flag, figure in figures.items() for word in (flag, f"{figure:.4g}")]


def beside_measurement(case: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each size of the case: its bytes, the plan, and the predicted and measured seconds."""
    measured = {
        row["bytes"]: row["median_seconds"]["roundel"] for row in case["rows"] if row["form"] == _FORM
    }
    if not measured:
        raise Failure(f"the case was run without the form {_FORM}")
    hosts = f"{case['layout']['hosts']}x{case['layout']['slots']}"
    sizes = ",".join(map(str, measured))
    return [
        {
            "bytes": row["bytes"],
            "plan": row["plan"],
            "predicted": row["seconds"],
            "measured": measured[row["bytes"]],
        }
        for row in simulate("--hosts", hosts, "--sizes", sizes, *_network_options(case["conditions"]))
    ]


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="bench/predict", description=__doc__)
    parser.add_argument("results", type=Path, help="from bench/compare --cases delayed --json RESULTS")
    path = parser.parse_args(arguments).results
    try:
        case = {case["name"]: case for case in json.loads(path.read_text())["cases"]}["delayed"]
        rows = beside_measurement(case)
    except KeyError as missing:
        print(f"bench/predict: {path} lacks {missing}; run bench/compare --cases delayed", file=sys.stderr)
        return 1
    except (OSError, ValueError, Failure) as error:
        print(f"bench/predict: {path}: {error}", file=sys.stderr)
        return 1
    print("simulate", *_network_options(case["conditions"]))
    print(f"{'bytes':>9} {'predicted ms':>13} {'measured ms':>12} {'ratio':>6}  plan")
    for row in rows:
        times = f"{row['predicted'] * 1e3:13.2f} {row['measured'] * 1e3:12.2f}"
        print(f"{row['bytes']:9} {times} {row['predicted'] / row['measured']:6.2f}  {row['plan']}")
    return 0
