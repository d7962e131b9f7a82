"""A case's results, for programs: the table's rows, every round of every variant, and the commands."""

import dataclasses
from collections.abc import Mapping, Sequence

from comparison.case import Case, Point, Series
from comparison.results import Row


def _describe_row(row: Row, first: Row) -> dict[str, object]:
    return {
        "form": row.point.form,
        "bytes": row.point.size,
        "cores": row.cores,
        "median_seconds": {library.name: series.median for library, series in row.best.items()},
        "variant": {library.name: series.variant for library, series in row.best.items()},
        "rounds": {library.name: len(series.samples) for library, series in row.best.items()},
        "rival": row.rival.library.name if row.case.rivals else None,
        "ratio": row.ratio if row.case.rivals else None,
        "target": row.target,
        "gauges": [dataclasses.asdict(gauge) | {"unit": gauge.unit.strip()} for gauge in row.gauges(first)],
        "met": row.met(first),
    }


def _describe_series(point: Point, series: Series) -> dict[str, object]:
    return {
        "form": point.form,
        "bytes": point.size,
        "library": series.library.name,
        "variant": series.variant,
        "seconds": series.seconds,
        "core_round_trip_seconds": [sample.core_round_trip for sample in series.samples],
        "readings": {name: series.readings(name) for name in series.samples[0].readings},
        "progress": [sample.progress for sample in series.samples],
    }


def describe_case(
    case: Case, rows: Sequence[Row], measured: Mapping[Point, Sequence[Series]]
) -> dict[str, object]:
    return {
        "name": case.name,
        "title": case.title,
        "layout": dataclasses.asdict(case.layout),
        "rounds": case.rounds,
        "commands": {
            library.name: {
                variant.name: list(map(str, case.part_for(variant).jobs(library, variant)))
                for variant in case.variants(library)
            }
            for library in case.libraries
        },
        "conditions": {gauge.name: gauge.value for gauge in case.conditions(rows[0].best)},
        "rows": [_describe_row(row, rows[0]) for row in rows],
        "series": [_describe_series(point, one) for point, series in measured.items() for one in series],
    }
