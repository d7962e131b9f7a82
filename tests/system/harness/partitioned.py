"""An elastic job of the worker sharded_steps, and what it must compute."""

import re
import signal

from harness.jobs import Launcher, Result
from harness.paths import program
from harness.processes import Process
from harness.waiting import wait_until

WORKER = "sharded_steps"
DIE_IN_CHANGES, DIE_IN_SYNC = (signal.SIGRTMIN + number for number in range(2))
_WORD = 1 << 64


def predict(steps: int, noisy_ranks: int = 0) -> tuple[str, list[int]]:
    """The worker's last line, and its table."""
    table, randoms, weight = list(range(35)), [rank + 1 for rank in range(noisy_ranks)], 0
    for step in range(steps + 1):
        randoms = [(each * 6364136223846793005 + 1) % _WORD for each in randoms]
        total = (
            sum(value * (place + 1) for each in (table, randoms) for place, value in enumerate(each)) % _WORD
        )
        if step < steps:
            table = [(value * 31 + (total >> 7) + cell) % _WORD for cell, value in enumerate(table)]
            weight = (weight * 7 + total) % _WORD
    return f"result {steps} {total} {weight}", table


def check_result(result: Result, noisy_ranks: int = 0) -> None:
    assert result.status == 0, result
    lines = set(re.findall(r"(?m)<stdout>:(result .*)$", result.stdout))
    assert len(lines) == 1, result
    assert lines == {predict(int(min(lines).split()[1]), noisy_ranks)[0]}, result


class PartitionedJob:
    """It trains until finish() is called."""

    def __init__(self, launcher: Launcher, *flags: object, settings: str = "") -> None:
        self._until = launcher.directory / "until"
        self._until.unlink(missing_ok=True)
        self.job = launcher.start(*flags, program(WORKER), "until=until", "step_us=300", *settings.split())
        self._seen = 0

    def await_size(self, size: int) -> dict[int, re.Match[str]]:
        """Waits until all ranks of a new generation of that size have made a step. Gives their lines."""
        pattern = re.compile(
            rf"(?m)^\[(?P<tag>\d+)\]<stdout>:running as rank (\d+) of {size} "
            r"from step (?P<step>\d+)(?P<rest>.*)\n"
        )

        def found() -> dict[int, re.Match[str]] | None:
            output = self.job.output()
            by_step: dict[str, dict[int, re.Match[str]]] = {}
            for line in pattern.finditer(output.stdout, self._seen):
                ranks = by_step.setdefault(line["step"], {})
                ranks[int(line[2])] = line
                if len(ranks) == size:
                    self._seen = line.end()
                    return ranks
            assert output.status is None, f"the job ended before it had {size} workers: {output}"
            return None

        return wait_until(found, lambda: f"{size} workers: {self.job.output()}", 60)

    def workers(self, host: str | None = None) -> list[Process]:
        """By host and slot."""

        def place(worker: Process) -> list[str | None]:
            return [worker.environment.get(name) for name in ("HOROVOD_HOSTNAME", "LOCAL_RANK")]

        found = [p for p in self.job.processes() if p.name == WORKER and None not in place(p)]
        return sorted((p for p in found if host in (None, place(p)[0])), key=place)

    def kill_together(self, workers: list[Process]) -> None:
        """So that the job cannot recover in between."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for worker in workers:
                worker.kill(number)

    def finish(self, noisy_ranks: int = 0) -> Result:
        self._until.touch()
        result = self.job.wait()
        check_result(result, noisy_ranks)
        return result
