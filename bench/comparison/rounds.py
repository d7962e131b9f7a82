"""Measures a case in interleaved rounds."""

import random
from collections import defaultdict
from collections.abc import Callable

from comparison.case import Case, Point, Sample, Series
from comparison.hosts import hosts_of


def measure_case(case: Case, announce: Callable[[str], None]) -> dict[Point, list[Series]]:
    """Each round runs every variant of every library once, so that a slow spell of the machine hits all."""
    entrants = [
        (library, variant, case.jobs(library, variant))
        for library in case.libraries
        for variant in case.variants(library)
    ]
    samples: dict[Point, list[list[Sample]]] = defaultdict(lambda: [[] for _ in entrants])
    # A new order in each round, so that none always follows the same other.
    orders = random.Random(0)
    with hosts_of(case.layout):
        for number in range(1, case.rounds + 1):
            announce(f"{case.name}: round {number} of {case.rounds}")
            for index, (_, _, jobs) in orders.sample(list(enumerate(entrants)), len(entrants)):
                for point, sample in case.measure(jobs).items():
                    samples[point][index].append(sample)

    return {
        point: [
            Series(library, variant.name, each)
            for (library, variant, _), each in zip(entrants, by_entrant, strict=True)
        ]
        for point, by_entrant in samples.items()
    }
