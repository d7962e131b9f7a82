"""Sets like beside like on a machine whose cores move.

A hypervisor may run two virtual cores on one shared cache for some seconds, and then on two. Every library is
several times slower in the second state, so a median over both would show which of them was lucky.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from comparison.case import Case, Point, Sample
from comparison.results import Row, Series

# A round trip of this many times the shortest one is "far".
_FAR_FACTOR = 2.5
# No cache is this slow: the ranks were taking turns on one core. That may be their launcher's fault, so such
# a round counts at every distance.
_SHARED_CORE_SECONDS = 2e-6


def _distances(sample: Sample, shortest: float) -> set[str]:
    if sample.core_round_trip is None or sample.core_round_trip > _SHARED_CORE_SECONDS:
        return {"near", "far"}
    return {"far" if sample.core_round_trip > _FAR_FACTOR * shortest else "near"}


def _split(case: Case, point: Point, series: Sequence[Series], shortest: float) -> list[Row]:
    rows = []
    for distance in ("near", "far"):
        parts = [
            dataclasses.replace(one, samples=[s for s in one.samples if distance in _distances(s, shortest)])
            for one in series
        ]
        # With a variant absent, the rival's best might be the one that is missing.
        if all(part.samples for part in parts):
            rows.append(Row(case, point, parts, distance))
    return rows or [Row(case, point, series, "mixed")]


def rows_by_core_distance(case: Case, measured: Mapping[Point, Sequence[Series]]) -> list[Row]:
    """One row per point if the cores stayed put, else one for each distance at which every variant ran."""
    samples = [sample for series in measured.values() for one in series for sample in one.samples]
    shortest = min((sample.core_round_trip for sample in samples if sample.core_round_trip), default=0.0)
    if not any(_distances(sample, shortest) == {"far"} for sample in samples):
        return [Row(case, point, series) for point, series in measured.items()]
    return [row for point, series in measured.items() for row in _split(case, point, series, shortest)]
