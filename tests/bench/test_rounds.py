"""The order in which bench/compare runs its jobs, and what it accepts from them."""

import pytest

from comparison.case import CollectiveCase, LaunchCase, Point, Sample
from comparison.failure import Failure
from comparison.job import Job
from comparison.libraries import LIBRARIES
from comparison.rounds import measure_case

PAIR = {"name": "pair", "title": "two ranks", "ranks": 2, "target": lambda _: None}


def printing(text):
    return Job(["echo", text], {})


def test_each_round_runs_every_library_once_in_a_changing_order():
    started = []

    class Numbered(LaunchCase):
        def measure(self, job):
            started.append(job.arguments[-1])
            return {Point(): Sample(len(started) - 1)}

    measured = measure_case(Numbered(**PAIR, command=lambda library: [library.name]), 6, print)

    rounds = [tuple(started[first : first + 3]) for first in range(0, 18, 3)]
    assert all(sorted(one) == sorted(library.name for library in LIBRARIES) for one in rounds)
    assert len(set(rounds)) > 1
    for series in measured[Point()]:
        assert [started[number] for number in series.seconds] == [series.library.name] * 6


@pytest.mark.parametrize(
    "output",
    [
        "result 2 allreduce/in-place 8 1e-06 1e-07",
        "result 1 allreduce/in-place 8 1e-06 0\nresult 1 allreduce/in-place 16 1e-06 0",
    ],
    ids=["a size is missing", "each process was a job of one"],
)
def test_an_incomplete_report_is_refused(output):
    case = CollectiveCase(**PAIR, operation="allreduce", forms=["in-place"], sizes=[8, 16])
    with pytest.raises(Failure, match="did not report every size for 2 ranks"):
        case.measure(printing(output))


def test_a_launch_that_skips_its_work_is_refused():
    case = LaunchCase(**PAIR, command=lambda _: [], expected_output="reduced over 2 ranks")
    with pytest.raises(Failure, match="did not print 'reduced over 2 ranks'"):
        case.measure(printing("reduced over 1 ranks"))


def test_a_failed_job_is_reported_with_its_command_and_output():
    with pytest.raises(Failure, match=r"status 3:\n  WHY=broken sh -c .*\nbroken"):
        Job(["sh", "-c", "echo $WHY >&2; exit 3"], {"WHY": "broken"}).run()
