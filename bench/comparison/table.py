"""A case's results, for people."""

import math
from collections.abc import Sequence

from comparison.case import Case, Gauge, Series
from comparison.libraries import DEFAULTS, ROUNDEL
from comparison.results import Row
from comparison.sizes import format_size


def _three_digits(value: float) -> str:
    return f"{value:.{max(0, 2 - math.floor(math.log10(max(value, 0.1))))}f}"


def format_seconds(seconds: float) -> str:
    return f"{_three_digits(seconds * 1e6)} us" if seconds < 1e-3 else f"{_three_digits(seconds * 1e3)} ms"


def format_ratio(ratio: float) -> str:
    """Rounded down, so that a miss never reads as the target."""
    return f"{math.floor(ratio * 100) / 100:.2f}x"


def _format_time(series: Series) -> str:
    variant = "" if series.variant == DEFAULTS.name else f"({series.variant}) "
    return variant + format_seconds(series.median)


def _format_gauge(gauge: Gauge) -> str:
    bounds = (("max", gauge.at_most), ("min", gauge.at_least))
    bound = "".join(f" ({kind} {value:g})" for kind, value in bounds if value is not None)
    return f"{_three_digits(gauge.value)}{gauge.unit}{bound}"


def _race_cells(row: Row) -> dict[str, str]:
    return {
        "ratio": format_ratio(row.ratio),
        "range": "{:.1f}-{:.1f}".format(*row.ratio_range),
        "rounds": f"{len(row.best_of(ROUNDEL).samples)}:{len(row.rival.samples)}",
    }


def _cells(row: Row, first: Row) -> dict[str, str]:
    return {
        "form": row.point.form or "",
        "size": format_size(row.point.size) if row.point.size else "",
        "cores": row.cores or "",
        **{library.title: _format_time(one) for library, one in row.best.items() if row.case.shows_times},
        **(_race_cells(row) if row.case.rivals else {}),
        **{gauge.name: _format_gauge(gauge) for gauge in row.gauges(first)},
        "target": "" if row.target is None else f"{row.target:g}x",
        "met": {True: "yes", False: "NO", None: ""}[row.met(first)],
    }


def format_table(case: Case, rows: Sequence[Row]) -> str:
    cells = [_cells(row, rows[0]) for row in rows]
    columns = [[title, *(row.get(title, "") for row in cells)] for title in max(cells, key=len)]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns if any(column[1:])]
    heading = f"{case.name}: {case.title}"
    if case.rivals:
        rivals = " and ".join(rival.title for rival in case.rivals)
        heading += f"; ratio against {'the better of ' if len(case.rivals) > 1 else ''}{rivals}"
    lines = ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
    conditions = [f"{gauge.name}: {gauge.value:.3g}{gauge.unit}" for gauge in case.conditions(rows[0].best)]
    return "\n".join([heading, *lines, *conditions])
