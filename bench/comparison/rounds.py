"""Measures a case in interleaved rounds."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence

from comparison.case import Case, Point, Sample, Series
from comparison.core_distance import lacking_the_usual_distance
from comparison.hosts import hosts_of


def measure_case(case: Case, announce: Callable[[str], None]) -> dict[Point, list[Series]]:
    """Each round runs every variant of every library once, so that a slow spell of the machine hits all."""
    entrants = [
        (library, variant, part, part.jobs(library, variant))
        for library in case.libraries
        for variant in case.variants(library)
        for part in [case.part_for(variant)]
    ]
    samples: list[dict[Point, list[Sample]]] = [defaultdict(list) for _ in entrants]
    # A new order in each round, so that none always follows the same other.
    orders = random.Random(0)

    def run_round(indices: Sequence[int]) -> None:
        for index in orders.sample(indices, len(indices)):
            _, _, part, jobs = entrants[index]
            for point, sample in part.measure(jobs).items():
                samples[index][point].append(sample)

    with hosts_of(case.layout):
        for number in range(1, case.rounds + 1):
            announce(f"{case.name}: round {number} of {case.rounds}")
            run_round(range(len(entrants)))
        # Without these, like could not be set beside like.
        for _ in range(2 * (case.rounds - 1)):
            run_round(lacking_the_usual_distance(samples))

    measured = defaultdict(list)
    for (library, variant, _, _), by_point in zip(entrants, samples, strict=True):
        for point, each in by_point.items():
            measured[point].append(Series(library, variant.name, each))
    return dict(measured)
