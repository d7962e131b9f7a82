"""How rounds become the ratios that bench/compare prints."""

from comparison.case import Point, Sample, Series
from comparison.catalogue import CASES
from comparison.core_distance import rows_by_core_distance
from comparison.libraries import MPICH, OPEN_MPI, ROUNDEL
from comparison.results import Row
from comparison.sizes import MIB
from comparison.table import format_table

ALLREDUCE, START = (next(case for case in CASES if case.name == name) for name in ("allreduce", "start"))
POINT = Point("in-place", MIB)
NEAR, FAR, ONE_CORE = 70e-9, 350e-9, 50e-6


def series(library, seconds, trips=None, variant="stock"):
    rounds = zip(seconds, trips or [None] * len(seconds), strict=True)
    return Series(library, variant, [Sample(time, trip, {"copy_seconds": 1}) for time, trip in rounds])


def ratios_by_distance(*measured):
    return {row.cores: row.ratio for row in rows_by_core_distance(ALLREDUCE, {POINT: measured})}


def test_the_rival_is_the_best_median_of_any_variant_of_either_peer():
    measured = [
        series(ROUNDEL, [2, 2, 90]),
        series(OPEN_MPI, [1, 8, 8]),
        series(MPICH, [9, 9, 9]),
        series(MPICH, [6, 6, 70], variant="scatter"),
    ]
    row = Row(ALLREDUCE, POINT, measured)
    assert (row.rival.library, row.rival.variant, row.ratio, row.met(row)) == (MPICH, "scatter", 3, True)


def test_a_library_that_is_no_rival_does_not_count():
    row = Row(START, Point(), [series(ROUNDEL, [2]), series(OPEN_MPI, [12]), series(MPICH, [1])])
    assert row.ratio == 6


def test_a_near_miss_is_not_rounded_up_to_the_target():
    row = Row(ALLREDUCE, POINT, [series(ROUNDEL, [1]), series(OPEN_MPI, [2.499]), series(MPICH, [3])])
    cells = format_table(ALLREDUCE, [row]).splitlines()[-1].split()
    assert "2.49x" in cells
    assert cells[-2:] == ["2.5x", "NO"]


def test_cores_that_stay_put_give_one_row():
    trips = [NEAR, 2 * NEAR]
    measured = series(ROUNDEL, [1, 1], trips), series(OPEN_MPI, [3, 3], trips), series(MPICH, [4, 4], trips)
    assert ratios_by_distance(*measured) == {None: 3}


def test_luck_with_the_cores_does_not_enter_the_ratio():
    assert ratios_by_distance(
        series(ROUNDEL, [1, 1, 5], [NEAR, NEAR, FAR]),
        series(OPEN_MPI, [2, 15, 15], [NEAR, FAR, FAR]),
        series(MPICH, [3, 20, 20], [NEAR, FAR, FAR]),
    ) == {"near": 2, "far": 3}


def test_one_unusually_short_round_trip_does_not_make_near_rounds_far():
    assert ratios_by_distance(
        series(ROUNDEL, [1, 1, 1, 5], [NEAR / 3, NEAR, NEAR, FAR]),
        series(OPEN_MPI, [2, 2, 15, 15], [NEAR, NEAR, FAR, FAR]),
        series(MPICH, [3, 3, 20, 20], [NEAR, NEAR, FAR, FAR]),
    ) == {"near": 2, "far": 3}


def test_a_distance_at_which_a_variant_never_ran_gets_no_row():
    assert ratios_by_distance(
        series(ROUNDEL, [1, 5], [NEAR, FAR]),
        series(OPEN_MPI, [10, 10], [FAR, FAR]),
        series(MPICH, [9, 20], [NEAR, FAR]),
    ) == {"far": 2}


def test_rounds_with_nothing_in_common_are_marked_as_mixed():
    measured = series(ROUNDEL, [1], [NEAR]), series(OPEN_MPI, [10], [FAR]), series(MPICH, [20], [FAR])
    assert ratios_by_distance(*measured) == {"mixed": 10}


def test_rounds_on_one_core_count_against_a_library_at_every_distance():
    assert ratios_by_distance(
        series(ROUNDEL, [1, 5, 15], [NEAR, FAR, ONE_CORE]),
        series(OPEN_MPI, [2, 10], [NEAR, FAR]),
        series(MPICH, [3, 20], [NEAR, FAR]),
    ) == {"near": 0.25, "far": 1}
