"""The rows of a case that measures forms at sizes, read back from bench/compare's JSON."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from comparison.collective_cases import REWRITTEN
from comparison.failure import Failure


@dataclass(frozen=True)
class SavedRow:
    operation: str  # The form, but for whether the input was rewritten.
    rewritten: bool
    size: int
    seconds: Mapping[str, float]  # By library.
    ratio: float
    target: float | None
    missed: bool
    mixed: bool  # See core_distance.py.


def _precedence(row: Mapping[str, Any]) -> tuple[bool, bool, float]:
    lone_round = min(row["rounds"]["roundel"], row["rounds"][row["rival"]]) == 1
    return lone_round, row["met"] is not False, row["ratio"]


def saved_rows(case: Mapping[str, Any]) -> list[SavedRow]:
    """One for each form and size. Of `near` and `far` the worse counts, unless it has a lone round."""
    if case["rows"][0]["rival"] is None:
        raise Failure(f"{case['name']} was measured with no MPI, so it has no ratios to draw")
    points = itertools.groupby(case["rows"], key=lambda row: (row["form"], row["bytes"]))
    return [
        SavedRow(
            operation=row["form"].removesuffix(REWRITTEN),
            rewritten=row["form"].endswith(REWRITTEN),
            size=row["bytes"],
            seconds=row["median_seconds"],
            ratio=row["ratio"],
            target=row["target"],
            missed=row["met"] is False,
            mixed=row["cores"] == "mixed",
        )
        for row in (min(rows, key=_precedence) for _, rows in points)
    ]
