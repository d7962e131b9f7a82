"""The cases, each with its target."""

from comparison.case import Case, CollectiveCase, LaunchCase, Point
from comparison.libraries import OPEN_MPI
from comparison.sizes import KIB, MIB


def _allreduce_target(point: Point) -> float | None:
    assert point.size is not None
    if point.size <= KIB:
        return 1.0
    if 64 * KIB <= point.size <= 16 * MIB:
        return 2.5
    return 1.5 if point.size == 128 * MIB else None


CASES: tuple[Case, ...] = (
    CollectiveCase(
        name="allreduce",
        title="float32 sum, 2 ranks of one host",
        ranks=2,
        operation="allreduce",
        forms=("in-place", "out-of-place"),
        sizes=(8, KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 128 * MIB),
        target=_allreduce_target,
    ),
    LaunchCase(
        name="start",
        title="start, one allreduce and exit, -np 2",
        ranks=2,
        command=lambda library: [library.timing_program(), "once"],
        expected_output="reduced over 2 ranks",
        rivals=(OPEN_MPI,),
        target=lambda _: 5.0,
    ),
    LaunchCase(
        name="no-op",
        title="a program that does nothing, -np 8",
        ranks=8,
        command=lambda _: ["true"],
        rivals=(OPEN_MPI,),
        target=lambda _: 1.0,
    ),
)
