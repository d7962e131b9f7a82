"""Standing agents on loopback addresses."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.jobs import Job, Launcher


@dataclass(frozen=True)
class Daemon:
    job: Job
    host: str
    port: int

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


class Daemons:
    """They share one key, and end with the launcher's other jobs."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self.key = launcher.directory / "key"
        self.by_host: dict[str, Daemon] = {}
        launcher.run(self.key, subcommand="keygen")

    def start(
        self,
        host: str,
        *flags: object,
        port: int = 0,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
    ) -> Daemon:
        job = self._launcher.start(
            "--listen",
            f"{host}:{port}",
            "--key",
            self.key,
            *flags,
            subcommand="agent",
            env=env,
            prefix=prefix,
        )
        job.wait_for("listening on")
        (port_text,) = re.findall(r"listening on \S+:(\d+)", job.output().stderr)
        self.by_host[host] = Daemon(job, host, int(port_text))
        return self.by_host[host]

    def flags(self, slots: int | None = 1, hosts: Sequence[str] = ()) -> list[object]:
        """For a job on these hosts, or else on all that have been started."""
        chosen = [self.by_host[host] for host in hosts or self.by_host]
        names = " ".join(each.host for each in chosen)
        hostfile = self._launcher.directory / f"hosts-{slots}-{zlib.crc32(names.encode())}"
        count = "" if slots is None else f"slots={slots}"
        hostfile.write_text("".join(f"{each.host} {count} port={each.port}\n" for each in chosen))
        return ["--agents", "--key", self.key, "--hostfile", hostfile]
