"""Measures a case in interleaved rounds."""

import random
from collections import defaultdict
from collections.abc import Callable

from comparison.case import Case, Point, Sample
from comparison.libraries import LIBRARIES
from comparison.results import Series


def measure_case(case: Case, rounds: int, announce: Callable[[str], None]) -> dict[Point, list[Series]]:
    """Each round runs every variant of every library once, so that a slow spell of the machine hits all."""
    entrants = [
        (library, variant, case.job(library, variant))
        for library in LIBRARIES
        for variant in case.variants(library)
    ]
    samples: dict[Point, list[list[Sample]]] = defaultdict(lambda: [[] for _ in entrants])
    # A new order in each round, so that none always follows the same other.
    orders = random.Random(0)
    for number in range(1, rounds + 1):
        announce(f"{case.name}: round {number} of {rounds}")
        for index, (_, _, job) in orders.sample(list(enumerate(entrants)), len(entrants)):
            for point, sample in case.measure(job).items():
                samples[point][index].append(sample)

    return {
        point: [
            Series(library, variant.name, each)
            for (library, variant, _), each in zip(entrants, by_entrant, strict=True)
        ]
        for point, by_entrant in samples.items()
    }
