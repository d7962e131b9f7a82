"""The arguments of bench/plot, and which plot shows which case."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from comparison.failure import Failure
from comparison.kill_plot import draw_steps
from comparison.saved_rows import saved_rows
from comparison.size_plots import draw_ratios, draw_simulation, draw_times
from comparison.summary import format_summary
from simulator.predictions import beside_measurement, simulate

_KILLS = "kills"
_SIZE_PLOTS = {
    "allreduce": ("Allreduce, 2 ranks of one host", draw_ratios),
    "tcp": ("Allreduce, 2 hosts with a rank each", draw_ratios),
    "2+2": ("Allreduce, 2 hosts with 2 ranks each", draw_ratios),
    "operations": ("The other operations, 2 ranks of one host", draw_ratios),
    "operations-tcp": ("The other operations, 2 hosts with a rank each", draw_ratios),
    "delayed": ("Allreduce, 16 hosts that are 1 ms apart", draw_times),
    "busy": ("Allreduce beside as many busy processes as cores", draw_times),
}


def _plot_kills(case: Mapping[str, Any], path: Path) -> None:
    series = {one["library"]: one for one in case["series"] if one["progress"][0]}
    curves = {name: one["progress"][0] for name, one in series.items()}
    path.write_text(draw_steps(curves, series["roundel"]["readings"]["kills"][0]))


def _plot_simulation(delayed: Mapping[str, Any], path: Path) -> None:
    of_bound = {
        f"{hosts:,} hosts of 8": [(row["bytes"], row["ratio"]) for row in simulate("--hosts", f"{hosts}x8")]
        for hosts in (1024, 128, 16)
    }
    rows = beside_measurement(delayed)
    times = {kind: [(row["bytes"], row[kind]) for row in rows] for kind in ("predicted", "measured")}
    path.write_text(draw_simulation(of_bound, 1.5, times), encoding="utf-8")


def _plot_sizes(cases: Mapping[str, Any], folder: Path) -> None:
    rows = {name: saved_rows(cases[name]) for name in _SIZE_PLOTS if name in cases}
    if not rows:
        raise ValueError
    summary = format_summary(rows)
    folder.mkdir(exist_ok=True)
    for name, (title, draw) in _SIZE_PLOTS.items():
        if name in rows:
            (folder / f"{name.replace('+', '-plus-')}.svg").write_text(
                draw(title, rows[name]), encoding="utf-8"
            )
    print(summary, flush=True)
    if "delayed" in cases:
        _plot_simulation(cases["delayed"], folder / "simulator.svg")


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="bench/plot",
        description=f"Given a folder, draws there each of the cases {', '.join(_SIZE_PLOTS)} that the "
        f"results have, and prints a table of them. With delayed, it also runs the simulator and draws "
        f"that. Given FILE.svg, draws the case {_KILLS}.",
    )
    parser.add_argument(
        "results", type=Path, nargs="+", help="from bench/compare --json FILE; for each case, the last counts"
    )
    parser.add_argument("output", type=Path, metavar="FOLDER|FILE.svg")
    options = parser.parse_args(arguments)
    kills = options.output.suffix == ".svg"
    try:
        documents = [json.loads(path.read_text()) for path in options.results]
        cases = {case["name"]: case for document in documents for case in document["cases"]}
        if kills:
            _plot_kills(cases[_KILLS], options.output)
        else:
            _plot_sizes(cases, options.output)
    except (Failure, OSError) as error:
        parser.error(str(error))
    except (KeyError, TypeError, ValueError):
        wanted = _KILLS if kills else ",".join(_SIZE_PLOTS)
        given = " ".join(map(str, options.results))
        parser.error(f"{given} is not from bench/compare --cases {wanted} --json FILE")
    return 0
