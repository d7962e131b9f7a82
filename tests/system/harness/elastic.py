"""An elastic job of the worker elastic_samples, and the means to watch and disturb it."""

import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.jobs import Launcher, Result
from harness.paths import program
from harness.processes import Process
from harness.waiting import wait_until

WORKER = "elastic_samples"
HANG, EXIT_WITH_0, FAIL_TO_SAVE = (signal.SIGRTMIN + number for number in range(3))


def undisturbed(epochs: int) -> str:
    """The last line of a single worker that nothing happens to."""
    command = [program(WORKER), f"epochs={epochs}"]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=300
    ).stdout.splitlines()[-1]


class ElasticJob:
    """It trains until finish() is called. With `hosts`, a discovery script lists them."""

    @staticmethod
    def worker_command() -> str:
        return str(program(WORKER))

    def __init__(
        self,
        launcher: Launcher,
        *flags: object,
        hosts: str | None = None,
        settings: str = "",
        wrapper: str = "",
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        self.directory = launcher.directory
        self._until = self.directory / "until"
        self._until.unlink(missing_ok=True)
        if hosts is not None:
            self.list_hosts(hosts)
            flags = (*flags, "--host-discovery-script", "sh ./discover")
        command = f"{wrapper}\nexec {self.worker_command()} until=until ask=ask step_us=2000 {settings}"
        self.job = launcher.start(*flags, "sh", "-c", command, env=env, prefix=prefix)
        self._announced = 0

    def list_hosts(self, hosts: str) -> None:
        self.set_script(f"printf '%s\\n' {hosts}")

    def set_script(self, script: str) -> None:
        Path(self.directory / "discover.new").write_text(script)
        Path(self.directory / "discover.new").rename(self.directory / "discover")

    def generations(self) -> list[re.Match[str]]:
        """What rank 0 said after the first step of each: its tag, the size, and the step that it began at."""
        pattern = (
            r"(?m)^\[(?P<tag>\d+)\]<stdout>:running as rank 0 of (?P<size>\d+) from step (?P<step>\d+).*\n"
        )
        return list(re.finditer(pattern, self.job.output().stdout))

    def await_size(self, size: int, timeout: float = 40) -> re.Match[str]:
        """Waits for the next generation of that size to finish a step."""

        def found() -> re.Match[str] | None:
            output = self.job.output()
            for index, generation in enumerate(self.generations()):
                if index >= self._announced and int(generation["size"]) == size:
                    self._announced = index + 1
                    return generation
            assert output.status is None, f"the job ended before it had {size} workers: {output}"
            return None

        return wait_until(found, lambda: f"{size} workers: {self.job.output()}", timeout)

    def size_now(self) -> int:
        """Asks rank 0, which answers after a step that began later."""
        question = self.directory / "ask"
        answer = self.directory / "size"
        question.touch()
        wait_until(lambda: not question.exists(), lambda: f"a step: {self.job.output()}", 60)
        return int(answer.read_text())

    def workers(self, host: str | None = None) -> list[Process]:
        """By host and slot."""

        def place(worker: Process) -> list[str | None]:
            return [worker.environment.get(name) for name in ("HOROVOD_HOSTNAME", "LOCAL_RANK")]

        # One that is exiting loses its variables, even while they are read.
        found = [p for p in self.job.processes() if p.name == WORKER and None not in place(p)]
        return sorted((p for p in found if host in (None, place(p)[0])), key=place)

    def agent(self, host: str) -> Process:
        return self.job.parent_of(self.workers(host)[0])

    def finish(self, linger: float = 0) -> Result:
        """Lets the job end. It must succeed, with the result of one that was left alone."""
        self._until.touch()
        result = self.job.wait(linger=linger)
        assert result.status == 0, result
        (last,) = re.findall(r"(?m)<stdout>:(epochs .*)$", result.stdout)
        assert last.endswith(" exact"), result
        assert last == self.undisturbed(int(last.split()[1])), result
        return result

    def undisturbed(self, epochs: int) -> str:
        return undisturbed(epochs)
