"""The order in which bench/compare runs its jobs, and what it accepts from them."""

import pytest

from comparison.case import Point, Sample
from comparison.collective_cases import CollectiveCase, check_routes
from comparison.failure import Failure
from comparison.hosts import Traffic
from comparison.job import Job
from comparison.launch_cases import LaunchCase
from comparison.layout import Layout
from comparison.libraries import LIBRARIES
from comparison.rounds import measure_case

PAIR = {"name": "pair", "title": "two ranks", "layout": Layout(slots=2), "rounds": 6}


def printing(text):
    return [Job(["echo", text], {})]


def test_each_round_runs_every_library_once_in_a_changing_order():
    started = []

    class Numbered(LaunchCase):
        def measure(self, jobs):
            started.append(jobs[0].arguments[-1])
            return {Point(): Sample(len(started) - 1)}

    measured = measure_case(Numbered(**PAIR, command=lambda library: [library.name]), print)

    rounds = [tuple(started[first : first + 3]) for first in range(0, 18, 3)]
    assert all(sorted(one) == sorted(library.name for library in LIBRARIES) for one in rounds)
    assert len(set(rounds)) > 1
    for series in measured[Point()]:
        assert [started[number] for number in series.seconds] == [series.library.name] * 6


def test_a_library_that_missed_the_usual_distance_of_the_cores_runs_again():
    near, far = 80e-9, 400e-9
    trips = {"roundel": [far, far, far], "openmpi": [far, far, near], "mpich": [near, near, near, far, far]}

    class Probed(LaunchCase):
        def measure(self, jobs):
            return {Point(): Sample(1, trips[jobs[0].arguments[-1]].pop(0))}

    measured = measure_case(Probed(**PAIR | {"rounds": 3}, command=lambda library: [library.name]), print)
    assert [len(series.samples) for series in measured[Point()]] == [3, 3, 4]


@pytest.mark.parametrize(
    "output",
    [
        "result 2 allreduce/in-place 8 1e-06 1e-07 9",
        "result 1 allreduce/in-place 8 1e-06 0 9\nresult 1 allreduce/in-place 16 1e-06 0 9",
    ],
    ids=["a size is missing", "each process was a job of one"],
)
def test_an_incomplete_report_is_refused(output):
    case = CollectiveCase(**PAIR, forms={"in-place": "allreduce/in-place"}, sizes=[8, 16], tuning=None)
    with pytest.raises(Failure, match="did not report every size for 2 ranks"):
        case.measure(printing(output))


@pytest.mark.parametrize(
    ("second_host", "complaint"),
    [
        (Traffic(link=10**9 + 4000, loopback=0), "carried only 4000 B"),
        (Traffic(link=2 * 10**9, loopback=10**8), "by TCP, not by shared memory"),
    ],
)
def test_data_that_took_the_wrong_route_is_refused(second_host, complaint):
    before, sound = Traffic(link=10**9, loopback=0), Traffic(link=2 * 10**9, loopback=5000)
    check_routes(Job([], {}), 10**8, [before] * 2, [sound] * 2)
    with pytest.raises(Failure, match=complaint):
        check_routes(Job([], {}), 10**8, [before] * 2, [sound, second_host])


def test_a_launch_that_skips_its_work_is_refused():
    case = LaunchCase(**PAIR, command=lambda _: [], expected_output="reduced over 2 ranks")
    with pytest.raises(Failure, match="did not print 'reduced over 2 ranks'"):
        case.measure(printing("reduced over 1 ranks"))


def test_a_failed_job_is_reported_with_its_command_and_output():
    with pytest.raises(Failure, match=r"status 3:\n  WHY=broken sh -c .*\nbroken"):
        Job(["sh", "-c", "echo $WHY >&2; exit 3"], {"WHY": "broken"}).run()


def test_a_peer_that_hangs_after_its_results_is_stopped_and_counts():
    job = Job(["sh", "-c", "echo result 1; exec sleep 1000"], {}, last_words=b"result ")
    assert job.run().output == "result 1\n"
