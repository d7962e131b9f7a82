"""A case's results, for people."""

import math
from collections.abc import Sequence

from comparison.case import Case
from comparison.libraries import DEFAULTS, LIBRARIES, ROUNDEL
from comparison.results import Row, Series
from comparison.sizes import format_size


def _format_time(series: Series) -> str:
    value, unit = (series.median * 1e6, "us") if series.median < 1e-3 else (series.median * 1e3, "ms")
    decimals = max(0, 2 - math.floor(math.log10(value)))
    variant = "" if series.variant == DEFAULTS.name else f"({series.variant}) "
    return f"{variant}{value:.{decimals}f} {unit}"


def _cells(row: Row) -> dict[str, str]:
    return {
        "form": row.point.form or "",
        "size": format_size(row.point.size) if row.point.size else "",
        "cores": row.cores or "",
        **{library.title: _format_time(row.best_of(library)) for library in LIBRARIES},
        # Rounded down, so that a miss never reads as the target.
        "ratio": f"{math.floor(row.ratio * 100) / 100:.2f}x",
        "range": "{:.1f}-{:.1f}".format(*row.ratio_range),
        "rounds": f"{len(row.best_of(ROUNDEL).samples)}:{len(row.rival.samples)}",
        "target": "" if row.target is None else f"{row.target:.1f}x",
        "met": {True: "yes", False: "NO", None: ""}[row.met],
    }


def format_table(case: Case, rows: Sequence[Row]) -> str:
    cells = [_cells(row) for row in rows]
    columns = [[title, *(row[title] for row in cells)] for title in cells[0]]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns if any(column[1:])]
    rivals = " and ".join(rival.title for rival in case.rivals)
    against = f"the better of {rivals}" if len(case.rivals) > 1 else rivals
    lines = ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
    return "\n".join([f"{case.name}: {case.title}; ratio against {against}", *lines])
