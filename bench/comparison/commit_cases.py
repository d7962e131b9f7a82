"""What rd.State's commits cost: beside the same loop with no state, and beside a bare transfer."""

import dataclasses
import json
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from comparison.case import Best, Case, Gauge, Point, Sample
from comparison.failure import Failure
from comparison.job import Job
from comparison.libraries import ROUNDEL, Library, Variant
from comparison.python_cases import ENVIRONMENT, PROGRAMS, PYTHON

_UPDATE, _COMMIT = "update", "commit"


def _result(job: Job) -> dict[str, float]:
    output = job.run().output
    if not (found := re.search(r"result (\{.*\})", output)):
        raise Failure(f"a job gave no result:\n  {job}\n{output}")
    result: dict[str, float] = json.loads(found[1])
    return result


@dataclass(frozen=True, kw_only=True)
class _StateCase(Case):
    state_bytes: int
    libraries: Sequence[Library] = (ROUNDEL,)
    rivals: Sequence[Library] = ()
    setup: str = "test"

    def with_sizes(self, sizes: Sequence[int]) -> Case:
        return dataclasses.replace(self, state_bytes=sizes[-1])

    def _job(self, variant: Variant, form: str) -> Job:
        elastic = dataclasses.replace(variant, options=["--min-np", str(self.layout.ranks)])
        command = [PYTHON, str(PROGRAMS / "time_commits.py"), form, str(self.state_bytes)]
        return ROUNDEL.job(elastic, self.layout, ["env", *map("=".join, ENVIRONMENT.items()), *command])


@dataclass(frozen=True, kw_only=True)
class UpdateCase(_StateCase):
    most_percent_of_step: float
    most_percent_more_memory: float

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        return [self._job(variant, form) for form in ("plain", _UPDATE, _COMMIT)]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        plain, *results = map(_result, jobs)
        beside = {"plain_step": plain["step"], "plain_peak": plain["peak"]}
        return {
            Point(form): Sample(result["inside"], readings=result | beside)
            for form, result in zip((_UPDATE, _COMMIT), results, strict=True)
        }

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        def median(name: str) -> float:
            return statistics.median(best[ROUNDEL].readings(name))

        step, has_target = median("plain_step"), point.form == _UPDATE
        most_time = self.most_percent_of_step if has_target else None
        most_memory = self.most_percent_more_memory if has_target else None
        return [
            Gauge("plain step", step * 1e3, " ms"),
            Gauge("inside", median("inside") * 1e3, " ms"),
            Gauge("of the step", 100 * median("inside") / step, "%", at_most=most_time),
            Gauge("with waits", 100 * median("with_waits") / step, "%"),
            Gauge("whole step", median("step") / step, "x"),
            Gauge("plain memory", median("plain_peak") / 1e6, " MB"),
            Gauge("more memory", 100 * (median("peak") / median("plain_peak") - 1), "%", at_most=most_memory),
        ]


@dataclass(frozen=True, kw_only=True)
class ShardedCommitCase(_StateCase):
    most_transfers: float

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        return [self._job(variant, "sharded")]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        result = _result(jobs[0])
        return {Point(_COMMIT): Sample(result["commit"], readings=result)}

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        ours = best[ROUNDEL]
        transfer = statistics.median(ours.readings("transfer"))
        return [
            Gauge("shard", ours.readings("shard")[0] / 1e6, " MB"),
            Gauge("commit", ours.median * 1e3, " ms"),
            Gauge("bare transfer", transfer * 1e3, " ms"),
            Gauge("transfers", ours.median / transfer, "x", at_most=self.most_transfers),
        ]
