"""A case's results, for programs: the table's rows, every round of every variant, and the commands."""

from collections.abc import Mapping, Sequence

from comparison.case import Case, Point
from comparison.libraries import LIBRARIES
from comparison.results import Row, Series


def _describe_row(row: Row) -> dict[str, object]:
    return {
        "form": row.point.form,
        "bytes": row.point.size,
        "cores": row.cores,
        "median_seconds": {library.name: row.best_of(library).median for library in LIBRARIES},
        "variant": {library.name: row.best_of(library).variant for library in LIBRARIES},
        "rival": row.rival.library.name,
        "ratio": row.ratio,
        "target": row.target,
        "met": row.met,
    }


def _describe_series(point: Point, series: Series) -> dict[str, object]:
    return {
        "form": point.form,
        "bytes": point.size,
        "library": series.library.name,
        "variant": series.variant,
        "seconds": series.seconds,
        "core_round_trip_seconds": [sample.core_round_trip for sample in series.samples],
    }


def describe_case(
    case: Case, rows: Sequence[Row], measured: Mapping[Point, Sequence[Series]]
) -> dict[str, object]:
    return {
        "name": case.name,
        "title": case.title,
        "ranks": case.ranks,
        "commands": {
            library.name: {
                variant.name: str(case.job(library, variant)) for variant in case.variants(library)
            }
            for library in LIBRARIES
        },
        "rows": [_describe_row(row) for row in rows],
        "series": [_describe_series(point, one) for point, series in measured.items() for one in series],
    }
