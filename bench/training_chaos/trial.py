"""Runs a scenario with a seed's kills, and judges it."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from comparison.failure import Failure
from training_chaos import trace, verdict
from training_chaos.plan import Kill, Scenario, write_plan

# Runs the scenario's job in the folder. It returns the job's output, and raises Failure if the job fails.
Launch = Callable[[Scenario, Path], str]


class Trial:
    def __init__(self, scenario: Scenario, launch: Launch) -> None:
        self._scenario = scenario
        self._launch = launch
        self._undisturbed: list[object] | None = None

    def run(self, seed: int) -> list[str]:
        """Describes the kills. Raises Failure, which names the seed."""
        scenario, kills, output = self._scenario, self._scenario.draw_kills(seed), ""
        try:
            output, events = self._train(kills)
            results = verdict.results(scenario, events)
            described = verdict.check_kills(scenario, kills, events)
            if scenario.resizes:
                verdict.check_within_rounding(results)
            else:
                self._undisturbed = self._undisturbed or verdict.results(scenario, self._train([])[1])
                verdict.check_same_bits(results, self._undisturbed)
        except Failure as error:
            plan = "".join(f"  {kill}\n" for kill in kills)
            raise Failure(f"seed {seed} of {scenario}:\n{plan}{error}\n{output[-8000:]}") from None
        return described

    def _train(self, kills: Sequence[Kill]) -> tuple[str, list[trace.Event]]:
        with tempfile.TemporaryDirectory(prefix="roundel-chaos-") as name:
            write_plan(Path(name), self._scenario, kills)
            return self._launch(self._scenario, Path(name)), trace.read(Path(name))
