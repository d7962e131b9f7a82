"""Sets like beside like on a machine whose cores move.

A hypervisor may run two virtual cores on one shared cache for some seconds, and then on two. Every library is
several times slower in the second state, so a median over both would show which of them was lucky.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from comparison.case import Case, Point, Sample, Series
from comparison.results import Row

# Two groups of round trips are two states of the machine if one is typically this many times the other.
_FAR_FACTOR = 2.5
# No cache is this slow: the ranks were taking turns on one core. That may be their launcher's fault, so such
# a round counts at every distance.
_SHARED_CORE_SECONDS = 2e-6


def _boundary(round_trips: Sequence[float]) -> float:
    """The round trip above which a round is "far", or infinity if there is one state.

    It is the cut that best separates the logarithms (Otsu's method), which a few strays cannot move.
    """
    logs = sorted(map(math.log, round_trips))
    total = sum(logs)
    cuts = []
    for below, sum_below in enumerate(itertools.accumulate(logs[:-1]), start=1):
        above = len(logs) - below
        gap = (total - sum_below) / above - sum_below / below
        cuts.append((below * above * gap**2, gap, (logs[below - 1] + logs[below]) / 2))
    _, gap, middle = max(cuts, default=(0, 0, 0))
    return math.exp(middle) if gap > math.log(_FAR_FACTOR) else math.inf


def _distances(sample: Sample, boundary: float) -> set[str]:
    if sample.core_round_trip is None or sample.core_round_trip > _SHARED_CORE_SECONDS:
        return {"near", "far"}
    return {"far" if sample.core_round_trip > boundary else "near"}


def _split(case: Case, point: Point, series: Sequence[Series], boundary: float) -> list[Row]:
    rows = []
    for distance in ("near", "far"):
        parts = [
            dataclasses.replace(one, samples=[s for s in one.samples if distance in _distances(s, boundary)])
            for one in series
        ]
        # With a variant absent, the rival's best might be the one that is missing.
        if all(part.samples for part in parts):
            rows.append(Row(case, point, parts, distance))
    return rows or [Row(case, point, series, "mixed")]


def _boundary_of(samples: Iterable[Sample]) -> float:
    probed = [sample.core_round_trip for sample in samples if sample.core_round_trip]
    return _boundary([trip for trip in probed if trip <= _SHARED_CORE_SECONDS])


def lacking_the_usual_distance(entrants: Sequence[Mapping[Point, Sequence[Sample]]]) -> list[int]:
    """The indices of those that have, at some point, no round at the distance that most rounds had."""
    samples = [sample for entrant in entrants for rounds in entrant.values() for sample in rounds]
    boundary = _boundary_of(samples)
    usual = max(
        ("near", "far"), key=lambda one: sum(one in _distances(sample, boundary) for sample in samples)
    )
    return [
        index
        for index, entrant in enumerate(entrants)
        if not all(any(usual in _distances(one, boundary) for one in rounds) for rounds in entrant.values())
    ]


def rows_by_core_distance(case: Case, measured: Mapping[Point, Sequence[Series]]) -> list[Row]:
    """One row per point if the cores stayed put, else one for each distance at which every variant ran."""
    boundary = _boundary_of(
        sample for series in measured.values() for one in series for sample in one.samples
    )
    if boundary == math.inf:
        return [Row(case, point, series) for point, series in measured.items()]
    return [row for point, series in measured.items() for row in _split(case, point, series, boundary)]
