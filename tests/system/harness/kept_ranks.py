"""A job of the worker kept_ranks, whose workers are found through `roundel status`."""

import json
import signal

from harness.jobs import Job, Launcher, Result
from harness.paths import program
from harness.waiting import wait_until


class PartitionedJob:
    """It trains until finish() is called."""

    def __init__(self, launcher: Launcher, *flags: object, wrapper: str = "") -> None:
        self._launcher = launcher
        self._until = launcher.directory / "until"
        self._until.unlink(missing_ok=True)
        self.job = launcher.start(*flags, "sh", "-c", f"{wrapper}\nexec {program('kept_ranks')} until")

    def ask(self, *words: object, subcommand: str) -> Result:
        return self._launcher.run("--job", self.job.launcher.pid, *words, subcommand=subcommand)

    def status(self) -> dict:
        return json.loads(self.ask("--json", subcommand="status").stdout)

    def places(self) -> list[str]:
        """HOST/SLOT for each rank, and then for each spare."""
        return [f"{worker['host']}/{worker['slot']}" for worker in self.status()["workers"]]

    def await_steps(self) -> None:
        """Waits for a few commits that are newer than any before the call."""
        first = self.status()["commit"]
        wait_until(lambda: self.status()["commit"] > first + 2, lambda: f"steps: {self.job.output()}")

    def await_waiting(self, *ranks: int) -> None:
        def all_wait() -> bool:
            workers = self.status()["workers"]
            return all(workers[rank]["state"] == "waiting" for rank in ranks)

        wait_until(all_wait, lambda: f"ranks {ranks} to wait: {self.job.output()}")

    def signal(self, *positions: int, number: int = signal.SIGKILL, among: Job | None = None) -> None:
        """Positions are those of places(). Workers that are killed together cannot notice each other's end.

        `among` is the job whose launcher has started them, if that is an earlier one.
        """
        workers = self.status()["workers"]
        running = {process.pid: process for process in (among or self.job).processes()}
        chosen = [running[workers[position]["pid"]] for position in positions]
        for each in (signal.SIGSTOP, number) if number == signal.SIGKILL and len(chosen) > 1 else (number,):
            for process in chosen:
                process.kill(each)

    def finish(self) -> Result:
        self._until.touch()
        result = self.job.wait()
        assert result.status == 0, result
        assert "wrong" not in result.stderr, result
        return result
